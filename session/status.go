package session

// Status is the state of the store's queues.
type Status struct {
	Outbox        OutboxStatus                  `json:"outbox"`
	DeadLetters   int                           `json:"dead_letters"`
	Subscriptions map[string]SubscriptionStatus `json:"subscriptions"`
	Store         StoreStatus                   `json:"store"`
	Counters      Counters                      `json:"counters"`
	// Warnings stand for as long as their cause does.
	Warnings []string `json:"warnings,omitempty"`
}

// OutboxStatus counts what has yet to reach the broker.
type OutboxStatus struct {
	// Messages includes those in flight and those in open batches.
	Messages int   `json:"messages"`
	Bytes    int64 `json:"bytes"`
	InFlight int   `json:"in_flight"`
	Batching int   `json:"batching"`
}

// SubscriptionStatus describes one subscription.
type SubscriptionStatus struct {
	// Pending includes what is out with a consumer.
	Pending    int  `json:"pending"`
	Delivering bool `json:"delivering"`
	// Subscribed is true once the broker has confirmed the filter, and always
	// for a local subscription.
	Subscribed bool `json:"subscribed"`
	// LastError is why the first pending message is waiting for a retry.
	LastError string `json:"last_error,omitempty"`
}

// StoreStatus describes the store's file.
type StoreStatus struct {
	Bytes     int64 `json:"bytes"`
	MaxBytes  int64 `json:"max_bytes"`
	FileBytes int64 `json:"file_bytes"`
	// Commits counts since the gateway started.
	Commits uint64 `json:"commits"`
	// Damage says what the last salvage found and lost.
	Damage string `json:"damage,omitempty"`
}
