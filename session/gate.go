package session

import "context"

// Gate says which deliveries may start. It is how a reconnect waits for handlers.
type Gate int

// The positions of the gate.
const (
	GateShut Gate = iota
	// GateLocal admits only messages that were published on the box.
	GateLocal
	GateOpen
	// GateLocked is shut for good, for a shutdown.
	GateLocked
)

func (g Gate) admits(sub *subscription) bool { return g == GateOpen || g == GateLocal && sub.Local }

// SetGate moves the gate without waiting.
func (s *Session) SetGate(g Gate) {
	s.post(func() {
		if s.gate != GateLocked {
			s.gate = g
		}
	})
}

// WaitHandlers returns once no delivery is out and all their outcomes have
// committed. With the gate shut, the subscriptions' timeouts bound the wait.
func (s *Session) WaitHandlers(ctx context.Context) error {
	idle := make(chan struct{})
	s.post(func() { s.gateWaits = append(s.gateWaits, idle) })
	return s.wait(ctx, idle)
}

func (s *Session) reportGate() {
	if len(s.deliveries) == 0 {
		s.gateWaits = wakeAll(s.gateWaits)
	}
}

func wakeAll(waits []chan struct{}) []chan struct{} {
	for _, w := range waits {
		close(w)
	}
	return nil
}

func (s *Session) wait(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.done:
		return s.err
	}
}
