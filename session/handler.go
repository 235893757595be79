package session

import "context"

// Handler acknowledges a delivery by returning nil. An error or a panic is a
// failed attempt, and an error that wraps ErrReject makes a dead letter at once.
// The context ends with the subscription's Timeout.
type Handler func(ctx context.Context, d *Delivery) error
