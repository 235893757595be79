// Package notify tells systemd how the gateway is, as sd_notify(3) describes. Under
// any other manager it does nothing.
package notify

import (
	"context"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// feeds is how often the watchdog is fed within its timeout.
const feeds = 3

// Manager is the service manager. Its methods are safe for concurrent use.
type Manager struct {
	stop context.CancelFunc

	mu       sync.Mutex
	stopping bool
}

// Ready says that the gateway serves. Until Close, the watchdog is fed each time that
// probe returns true before its context ends.
func Ready(probe func(ctx context.Context) bool) *Manager {
	ctx, stop := context.WithCancel(context.Background())
	m := &Manager{stop: stop}
	send(daemon.SdNotifyReady)
	if timeout, _ := daemon.SdWatchdogEnabled(false); timeout > 0 {
		go feed(ctx, timeout, probe)
	}
	return m
}

func feed(ctx context.Context, timeout time.Duration, probe func(ctx context.Context) bool) {
	tick := time.NewTicker(timeout / feeds)
	defer tick.Stop()
	for ctx.Err() == nil {
		limited, cancel := context.WithTimeout(ctx, timeout)
		if probe(limited) && limited.Err() == nil {
			send(daemon.SdNotifyWatchdog)
		}
		cancel()
		select {
		case <-ctx.Done():
		case <-tick.C:
		}
	}
}

// Reload runs reload, and says when it begins and ends.
func (m *Manager) Reload(reload func()) {
	m.unlessStopping(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
	reload()
	m.unlessStopping(daemon.SdNotifyReady)
}

func (m *Manager) unlessStopping(state string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.stopping {
		send(state)
	}
}

// Stopping says that the gateway has begun to stop.
func (m *Manager) Stopping() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopping = true
	send(daemon.SdNotifyStopping)
}

// Close stops feeding the watchdog. It does not wait for a probe that hangs.
func (m *Manager) Close() { m.stop() }

// send leaves a failure to the manager, whose own timeouts deal with silence.
func send(state string) { _, _ = daemon.SdNotify(false, state) }
