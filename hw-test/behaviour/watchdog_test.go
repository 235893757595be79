package behaviour

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/edgegw/edgegw/internal/private"
	"github.com/edgegw/edgegw/uplink"
)

// slowLink calls wait in one of its steps, and then fails.
type slowLink struct {
	link
	step uplink.Stage
	wait *func(context.Context)
}

func (l slowLink) Ready(ctx context.Context) error {
	if l.step == uplink.StageLink {
		(*l.wait)(ctx)
		return net.ErrClosed
	}
	return nil
}

func (l slowLink) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	(*l.wait)(ctx)
	return nil, net.ErrClosed
}

func (b *box) neverStuck(when string, d time.Duration) {
	b.t.Helper()
	for range d / time.Minute {
		pass(time.Minute)
		equal(b.t, "stuck "+when, b.Stuck(private.Key{}), false)
	}
}

func TestLongWaitsAreNotStuck(t *testing.T) {
	opts := subs(uplink.Subscription{Name: "slow", Filter: "slow", Timeout: 2 * time.Hour})
	opts.Broker.ConnectTimeout = 30 * time.Minute
	simulate(t, opts, func(t *testing.T, b *box) {
		b.neverStuck("while idle", 3*time.Hour)

		b.command("slow", "1")
		b.pull("slow")
		b.net.Cut()
		b.neverStuck("behind a handler", time.Hour)
		equal(t, "the stage", b.status().Stage, uplink.StageHandlers)
		b.neverStuck("after the handler", 2*time.Hour)

		for _, step := range []uplink.Stage{uplink.StageLink, uplink.StageTCP} {
			b.opts.Link = slowLink{link{b}, step, new(func(ctx context.Context) { <-ctx.Done() })}
			b.reconfigure()
			equal(t, "the stage", b.status().Stage, step)
			b.neverStuck("at the stage "+string(step), 3*time.Hour)
		}
		b.stop()
		b.neverStuck("after Run", time.Hour)
	})
}

func TestCallThatNeverReturnsIsStuck(t *testing.T) {
	simulate(t, uplink.Options{}, func(t *testing.T, b *box) {
		for _, step := range []uplink.Stage{uplink.StageLink, uplink.StageTCP} {
			held, release := context.WithCancel(t.Context())
			b.opts.Link = slowLink{link{b}, step, new(func(context.Context) { <-held.Done() })}
			b.reconfigure()
			pass(8 * time.Minute)
			stuck := b.Stuck(private.Key{})
			release()
			equal(t, "stuck at the stage "+string(step), stuck, true)
			b.neverStuck("once the call has returned", 10*time.Minute)
		}
	})
}
