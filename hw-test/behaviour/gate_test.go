package behaviour

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/edgegw/edgegw/uplink"
)

var slowValve = with(valve, func(s *uplink.Subscription) { s.Timeout = 10 * time.Minute })

func TestNoDialWhileAHandlerRunsAndItsLateAckCountsOnce(t *testing.T) {
	simulate(t, subs(slowValve), func(t *testing.T, b *box) {
		b.command("cmd/gw/valve", "a", "b")
		d := b.pull("valve")
		b.net.Cut()
		pass(5 * time.Minute)
		equal(t, "dials", b.dials.Load(), 1)
		equal(t, "stage", b.status().Stage, uplink.StageHandlers)

		b.publish("up/x", "a handler can publish")
		b.must(b.Ack(t.Context(), d.Token, uplink.Message{Topic: "up/x", Payload: []byte("reply")}))
		next := b.pull("valve")
		equal(t, "connected before the next delivery", b.status().Connections, 2)
		equal(t, "the next delivery", payloads(next), []string{"b"})
		pass(time.Second)
		equal(t, "at the broker", b.cloud.Payloads(), []string{"reply", "a handler can publish"})
	})
}

func TestHandlersRunBetweenFailedAttempts(t *testing.T) {
	simulate(t, subs(valve), func(t *testing.T, b *box) {
		b.command("cmd/gw/valve", "a")
		b.net.SetDown(true)
		b.net.Cut()
		pass(10 * time.Minute)
		got := b.collect("valve")
		pass(3 * time.Minute)
		equal(t, "handled", got(), []string{"a"})
	})
}

func TestAHandlerThatIgnoresItsTimeoutReleasesTheGateAndKeepsItsTurn(t *testing.T) {
	simulate(t, subs(valve), func(t *testing.T, b *box) {
		var calls atomic.Int32
		stuck := make(chan struct{})
		b.handle("valve", func(ctx context.Context, _ *uplink.Delivery) error {
			if calls.Add(1) == 1 {
				<-stuck
				equal(t, "its context has ended", ctx.Err() != nil, true)
			}
			return nil
		})
		other := b.collect("valve")
		b.command("cmd/gw/valve", "a")
		b.net.Cut()
		pass(time.Hour)
		equal(t, "connected", b.status().Connected, true)
		equal(t, "other deliveries", len(other())+int(calls.Load()), 1)
		close(stuck)
		pass(100 * time.Millisecond)
		equal(t, "why", strings.Contains(b.status().Subscriptions["valve"].LastError, "timed out"), true)
		pass(time.Minute)
		equal(t, "the retry", other(), []string{"a"})
	})
}

func TestAStopLetsAHandlerFinishAndSendsItsReply(t *testing.T) {
	opts := subs(slowValve)
	opts.Broker.Will = &uplink.Message{Topic: "up/will"}
	simulate(t, opts, func(t *testing.T, b *box) {
		b.handle("valve", func(_ context.Context, d *uplink.Delivery) error {
			time.Sleep(20 * time.Second)
			d.Publish(uplink.Message{Topic: "up/done", Payload: d.Payload})
			return nil
		})
		b.command("cmd/gw/valve", "a", "b")
		b.stop()
		equal(t, "at the broker", b.cloud.Payloads(), []string{"a"})
		equal(t, "goodbyes", len(b.sent(packets.DISCONNECT)), 1)
		b.start()
		d := b.pull("valve")
		equal(t, "the next", string(d.Payload) == "b" && !d.Redelivered, true)
	})
}
