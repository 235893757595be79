package uplink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/edgegw/edgegw/internal/budget"
	"github.com/edgegw/edgegw/internal/clock"
	"github.com/edgegw/edgegw/keepalive"
)

const (
	// A connection is quiet after twice its round trip with nothing to do, within these.
	minQuiet, maxQuiet = time.Second, 20 * time.Second
	// goodbyeWait bounds each step of a clean disconnect.
	goodbyeWait = 3 * time.Second
)

var errNoPong = errors.New("a ping went unanswered")

// keeper watches over one connection.
type keeper struct {
	*runner
	conn *connection
	// contact marks the daily contact of a spent budget.
	contact bool
	// The bytes written before checkAt-AckTimeout must be acknowledged by checkAt.
	checkAt   time.Duration
	checkUpTo int64
	// pingDelay is how long the last ping may have to wait behind earlier bytes.
	pingDelay time.Duration
}

// keep runs a connection until it fails, or returns nil when it is no longer wanted.
func (r *runner) keep(ctx context.Context, c *connection) error {
	serverKeepAlive := time.Duration(-1)
	if seconds := c.ack.Properties.ServerKeepAlive; seconds != nil {
		serverKeepAlive = time.Duration(*seconds) * time.Second
	}
	r.traffic.attach(r.learner, serverKeepAlive)
	c.start()
	if s := r.settings; s.Link != nil {
		c.workers.Go(func() { r.chaseTime(c.alive, s) })
	}
	r.saveLearned()
	r.setConnected(c.ack)

	k := keeper{runner: r, conn: c, contact: r.level == budget.Spent, checkAt: clock.Forever}
	for ctx.Err() == nil {
		if err := c.err(); err != nil {
			return err
		}
		next := r.pace(ctx)
		if at := c.since + lasting*r.settings.Reconnect.Min; r.clock.Uptime() >= at {
			r.forgive()
		} else if r.history.Failures > 0 {
			next = min(next, at)
		}
		next = min(next, k.checkUnacked(ctx))
		pingAt, err := k.keepAlive()
		if err != nil {
			return err
		}
		quietAt, done := k.rest()
		if done {
			return nil
		}
		r.saveLearned()
		r.sleep(ctx.Done(), c.alive.Done(), min(next, pingAt, quietAt))
	}
	k.finish()
	return nil
}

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

// rest lets the radio go once the connection is quiet. It returns when that will be,
// or that the connection has done its job.
func (k *keeper) rest() (quietAt time.Duration, done bool) {
	t := k.traffic
	busy := k.activity.Busy || k.activity.Waiting
	t.mu.Lock()
	quietAt = t.lastAt + min(max(2*k.conn.roundTrip, minQuiet), maxQuiet)
	quiet := !busy && k.clock.Uptime() >= quietAt
	fell := quiet && !t.idle
	t.idle = quiet
	spent, unsaved := t.spent, t.meter.Unsaved()
	t.mu.Unlock()

	if unsaved >= maxUnsaved {
		k.session.SaveRider()
	}
	overdrawn := k.level == budget.Spent && (!k.contact || quiet || spent > k.contactBytes())
	if overdrawn || quiet && k.settings.Schedule.Close {
		k.history.Owed = k.history.Owed && !quiet
		return 0, true
	}
	if fell && k.settings.Link != nil {
		k.settings.Link.Idle()
	}
	if busy || quiet {
		return clock.Forever, false
	}
	return quietAt, false
}

// finish gives what is under way a moment to complete, the last replies above all.
func (k *keeper) finish() {
	k.pace(k.aborted)
	k.conn.session.Sync()
	k.readActivity()
	end := k.clock.Uptime() + goodbyeWait
	for k.activity.Busy && k.clock.Uptime() < end && k.conn.err() == nil && k.aborted.Err() == nil {
		k.sleep(k.aborted.Done(), k.conn.alive.Done(), end)
	}
}

// hangUp closes a connection. A clean end sends DISCONNECT and lets the broker close
// first, since a reset could overtake it.
func (r *runner) hangUp(c *connection, clean bool) {
	if clean && c.alive.Err() == nil {
		c.goodbye <- 0
		select {
		case <-c.alive.Done():
		case <-time.After(goodbyeWait + min(c.roundTrip, maxQuiet)):
		}
	}
	c.fail(net.ErrClosed)
	_ = c.raw.Close()
	c.workers.Wait()
	if link := r.settings.Link; clean && link != nil {
		link.Idle()
	}
}
