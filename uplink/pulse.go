package uplink

import (
	"sync"
	"time"
)

// grace is how far a step of Run may overrun its own bound. It covers the commits and
// the short waits between steps, on slow flash and a busy core.
const grace = 5 * time.Minute

// pulse is when Run has promised to take its next step. It uses Go's clock, which
// stands still in a suspend as the timers that bound the steps do.
type pulse struct {
	mu sync.Mutex
	// since is zero while there is no promise.
	since time.Time
	bound time.Duration
}

// expect announces a step that ends by itself within bound.
func (p *pulse) expect(bound time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.since, p.bound = time.Now(), bound
}

// excuse withdraws the promise, until the next expect.
func (p *pulse) excuse() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.since = time.Time{}
}

// overdue reports whether the promise has been broken.
func (p *pulse) overdue() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.since.IsZero() && time.Since(p.since)-grace > p.bound
}
