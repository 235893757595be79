package uplinktest_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/edgegw/edgegw/uplink"
	"github.com/edgegw/edgegw/uplink/uplinktest"
)

var valve = uplink.Options{Subscriptions: []uplink.Subscription{{Name: "valve", Filter: "cmd/{client_id}/valve", ReplyTopic: "done"}}}

func TestRedeliveryRepeatsTheHandlerAndNotItsReply(t *testing.T) {
	g := uplinktest.New(t, valve)
	var seen []uplink.Message
	g.Subscribe("valve", func(_ context.Context, d *uplink.Delivery) error {
		seen = append(seen, d.Message)
		d.Reply(append([]byte("did "), d.Payload...))
		return nil
	})
	g.Redeliver("valve")
	g.Deliver(uplink.Message{Topic: "cmd/test/valve", Payload: []byte("open"), CorrelationData: []byte("7")})

	sent := g.Published()
	if len(sent) != 1 || sent[0].Topic != "done" || string(sent[0].Payload) != "did open" || string(sent[0].CorrelationData) != "7" {
		t.Errorf("published %+v", sent)
	}
	if len(seen) != 2 || seen[0].Redelivered || !seen[1].Redelivered || seen[0].ID != seen[1].ID {
		t.Errorf("the handler saw %+v", seen)
	}
}

func TestWaitOutlastsRetries(t *testing.T) {
	g := uplinktest.New(t, valve)
	attempts := 0
	g.Subscribe("valve", func(context.Context, *uplink.Delivery) error {
		attempts++
		return errors.New("jammed")
	})
	g.Deliver(uplink.Message{Topic: "cmd/test/valve"})

	sent := g.Published()
	if attempts != 5 || len(sent) != 1 || !strings.Contains(sent[0].Properties[0].Value, "jammed") {
		t.Errorf("%d attempts, and published %+v", attempts, sent)
	}
}

func TestWaitForABatchHandlerThatTheProgramAttaches(t *testing.T) {
	g := uplinktest.New(t, uplink.Options{Subscriptions: []uplink.Subscription{
		{Name: "log", Filter: "log/{client_id}", BatchSize: 10, BatchWait: time.Hour},
	}})
	seen := 0
	_, err := g.Client.Subscribe("log", func(_ context.Context, d *uplink.Delivery) error {
		seen += len(d.Messages)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	g.Deliver(uplink.Message{Topic: "log/test"})
	g.Deliver(uplink.Message{Topic: "log/{client_id}"})
	g.Wait("log")
	if seen != 2 {
		t.Errorf("the handler saw %d messages", seen)
	}
}
