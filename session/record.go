package session

// Counters are totals over the life of the store.
type Counters struct {
	Published uint64 `json:"published" msg:"p"`
	Sent      uint64 `json:"sent" msg:"s"`
	Received  uint64 `json:"received" msg:"r"`
	Handled   uint64 `json:"handled" msg:"h"`
	// RefusedFull counts publishes that failed with ErrFull.
	RefusedFull uint64 `json:"refused_full" msg:"f,omitempty"`
	// DroppedOldest counts messages given up under Storage.DropOldest.
	DroppedOldest uint64 `json:"dropped_oldest" msg:"o,omitempty"`
	// DroppedQoS0 counts QoS 0 messages from the broker that found no room.
	DroppedQoS0 uint64 `json:"dropped_qos0" msg:"z,omitempty"`
	// DroppedDeadLetters counts dead letters pushed out by newer ones.
	DroppedDeadLetters uint64 `json:"dropped_dead_letters" msg:"d,omitempty"`
	// Unheard counts messages on local topics that no subscription matched.
	Unheard uint64 `json:"unheard" msg:"u,omitempty"`
	Expired uint64 `json:"expired" msg:"e,omitempty"`
	// Deduplicated counts repeats stopped by a Key or a DedupeKey.
	Deduplicated uint64 `json:"deduplicated" msg:"k,omitempty"`
	// PossibleDuplicates counts messages sent again after a lost session or a salvage.
	PossibleDuplicates uint64 `json:"possible_duplicates" msg:"x,omitempty"`
	// InDoubt counts dead letters that may have been delivered all the same.
	InDoubt uint64 `json:"in_doubt" msg:"i,omitempty"`
	// LostToDamage counts messages that a salvage knows to be gone.
	LostToDamage uint64 `json:"lost_to_damage" msg:"l,omitempty"`
}
