package uplink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edgegw/edgegw/internal/clock"
	"github.com/edgegw/edgegw/keepalive"
)

// What the connection does with package keepalive: it picks the Learner, and pings when told to.

type learnerKey struct {
	network string
	config  keepalive.Config
}

// chooseLearner follows the network in use, and takes up what was learned of it.
func (r *runner) chooseLearner(ctx context.Context, network string) error {
	key := learnerKey{network, r.settings.keepalive()}
	if network != r.history.Network {
		r.history.Network = network
		r.saveHistory()
	}
	if r.learner != nil && key == r.learnerFor {
		return nil
	}
	saved, err := r.session.Load(ctx, noteKeepalive+key.network)
	if err != nil {
		return err
	}
	r.learner, r.learnerFor, r.redialing = keepalive.New(key.config, saved), key, false
	r.saveLearned()
	return nil
}

func (r *runner) saveLearned() {
	r.traffic.mu.Lock()
	saved, changed := r.learner.Save()
	status := KeepaliveStatus{IntervalSeconds: r.learner.Interval().Seconds(), Settled: r.learner.Settled()}
	r.traffic.mu.Unlock()
	if changed {
		r.session.Save(noteKeepalive+r.learnerFor.network, saved)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.Keepalive = status
}

var errNoPong = errors.New("a ping went unanswered")

// keepAlive pings if that is due, and returns when to look again.
func (k *keeper) keepAlive() (time.Duration, error) {
	t := k.traffic
	t.mu.Lock()
	defer t.mu.Unlock()
	now := k.clock.Uptime()
	at, action := k.next()
	if action == keepalive.GiveUp && at <= now {
		return 0, fmt.Errorf("%w for %v", errNoPong, k.settings.Keepalive.Timeout)
	}
	if action == keepalive.Ping && at <= now {
		k.ping(now)
		at, action = k.next()
	}
	if t.armed = at; action == keepalive.None {
		t.armed = clock.Forever
	}
	return t.armed, nil
}

// next is the learner's, with a ping's timeout counted from when the ping can have
// left. Like ping, it is called with the traffic's lock held.
func (k *keeper) next() (time.Duration, keepalive.Action) {
	at, action := k.traffic.learner.Next()
	if action == keepalive.GiveUp {
		at += k.pingDelay
	}
	return at, action
}

func (k *keeper) ping(now time.Duration) {
	k.pingDelay = max(k.traffic.sentBy-now, 0)
	k.traffic.learner.Pinged(now)
	select {
	case k.conn.ping <- struct{}{}:
	default:
	}
}

// checkUnacked probes a link that has answered nothing, and has not even acknowledged
// its TCP bytes. It finds a dead link under QoS 0 long before MaxSilence would.
func (k *keeper) checkUnacked(ctx context.Context) time.Duration {
	counter, ok := k.conn.raw.Conn.(interface {
		Unacked(context.Context) (int, error)
	})
	if !ok {
		return clock.Forever
	}
	t, now, timeout := k.traffic, k.clock.Uptime(), k.settings.Broker.AckTimeout
	t.mu.Lock()
	unreplied, written := t.unreplied, t.written
	t.mu.Unlock()
	switch {
	case unreplied == 0:
		k.checkAt, k.checkUpTo = clock.Forever, written
	case now >= k.checkAt:
		ctx, cancel := context.WithTimeout(ctx, goodbyeWait)
		unacked, err := counter.Unacked(ctx)
		cancel()
		t.mu.Lock()
		if _, action := t.learner.Next(); err == nil && t.written-int64(unacked) < k.checkUpTo && action != keepalive.GiveUp {
			k.ping(k.clock.Uptime())
		}
		t.mu.Unlock()
		k.checkAt = clock.Forever
	}
	if k.checkAt == clock.Forever && written > k.checkUpTo {
		k.checkAt, k.checkUpTo = now+timeout, written
	}
	return k.checkAt
}
