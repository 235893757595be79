package uplink

import "github.com/edgegw/edgegw/session"

// Messages and the rules for them are declared beside the store that keeps
// them. A program needs to import only this package.
type (
	// Message is a message in either direction.
	Message = session.Message
	// Property is an MQTT user property.
	Property = session.Property
	// QoS is a quality of service. Its zero value asks for the default.
	QoS = session.QoS
	// Delivery is a message, or a batch, that is out with a consumer.
	Delivery = session.Delivery
	// Handler acknowledges a delivery by returning nil.
	Handler = session.Handler
	// DeadLetter is a message that was given up on, and why.
	DeadLetter = session.DeadLetter
	// Topic says how local publishes are treated.
	Topic = session.Topic
	// Batch packs many messages into one.
	Batch = session.Batch
	// Subscription is a named, durable cursor over incoming messages.
	Subscription = session.Subscription
	// Retry spaces the attempts at a failing delivery.
	Retry = session.Retry
	// Storage limits the store.
	Storage = session.Storage
)

// The levels of MQTT.
const (
	QoS0 = session.QoS0
	QoS1 = session.QoS1
	QoS2 = session.QoS2
)

// Errors that callers can tell apart with errors.Is.
var (
	// ErrInvalid is returned for a message that MQTT cannot carry.
	ErrInvalid = session.ErrInvalid
	// ErrTooLarge is returned for a message above Broker.MaxPacketSize.
	ErrTooLarge = session.ErrTooLarge
	// ErrForbidden is returned for a topic that is not listed, or is another app's.
	ErrForbidden = session.ErrForbidden
	// ErrFull is returned when the store or its disk has no room.
	ErrFull = session.ErrFull
	// ErrNotFound is returned for an unknown subscription or dead letter.
	ErrNotFound = session.ErrNotFound
	// ErrStaleToken is returned for a delivery that has already ended.
	ErrStaleToken = session.ErrStaleToken
	// ErrReject, wrapped in a handler's error, makes a dead letter at once.
	ErrReject = session.ErrReject
	// ErrClosed is returned after Close.
	ErrClosed = session.ErrClosed
)
