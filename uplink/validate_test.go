package uplink

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/edgegw/edgegw/internal/clock"
)

func TestEachFaultNamesItsKey(t *testing.T) {
	sub := func(s Subscription) func(*Options) {
		return func(o *Options) { o.Subscriptions = []Subscription{{Name: "first", Filter: "a"}, s} }
	}
	for key, spoil := range map[string]func(*Options){
		"broker.url":                   func(o *Options) { o.Broker.URL = "mqtts://user:secret@host" },
		"broker.tls.ca_file":           func(o *Options) { o.Broker.TLSFiles.CAFile = "validate_test.go" },
		"broker.tls.cert_file":         func(o *Options) { o.Broker.TLSFiles.CertFile = "alone.pem" },
		"broker.will.topic":            func(o *Options) { o.Broker.Will = &Message{Topic: "a/#"} },
		"keepalive.min":                func(o *Options) { o.Keepalive = Keepalive{Min: time.Hour, Max: time.Minute} },
		"schedule.connection":          func(o *Options) { o.Schedule.Close = true },
		"topics[0].batch.topic":        func(o *Options) { o.Topics = []Topic{{Filter: "a", Batch: &Batch{}}} },
		"subscriptions[1].name":        sub(Subscription{Name: "first", Filter: "b"}),
		"subscriptions[1].filter":      sub(Subscription{Name: "b", Filter: "a/b#"}),
		"subscriptions[1].deadline":    sub(Subscription{Name: "b", Filter: "b", Deadline: "expires_at"}),
		"subscriptions[1].reply_topic": sub(Subscription{Name: "b", Filter: "b/#", Local: true, ReplyTopic: "b/done"}),
	} {
		o := Options{DataDir: "data", Broker: Broker{URL: "mqtts://host"}}
		spoil(&o)
		var fault *OptionError
		if err := o.Validate(); !errors.As(err, &fault) || fault.Key != key || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", key, err)
		}
	}
}

func TestURLsHaveOneSpelling(t *testing.T) {
	for text, want := range map[string]string{
		"SSL://Broker.Example.com/": "mqtts://broker.example.com:8883",
		"tcp://[::1]":               "mqtt://[::1]:1883",
		"broker.example.com:8883":   "",
		"mqtt://a\"b":               "",
		"mqtt://host:70000":         "",
		"wss://host":                "",
	} {
		if e, err := parseURL(text); (err != nil) != (want == "") || err == nil && e.url() != want {
			t.Errorf("%s: got %v, %v", text, e, err)
		}
	}
}

func TestAFleetSpreadsOverTheSchedule(t *testing.T) {
	var hours [6]int
	for n := range 6000 {
		hours[clock.SinceSlot(time.Unix(1e9, 0), 6*time.Hour, fmt.Sprintf("gw-%04d", n))/time.Hour]++
	}
	for _, boxes := range hours {
		if boxes < 900 || boxes > 1100 {
			t.Fatalf("boxes in each hour: %v", hours)
		}
	}
}

func TestTheRetryWaitStaysWithinItsBounds(t *testing.T) {
	r := Reconnect{Min: 5 * time.Second, Max: 30 * time.Minute}
	for failures, want := range map[int][2]time.Duration{
		1: {5 * time.Second, 7500 * time.Millisecond}, 3: {20 * time.Second, 30 * time.Second}, 1 << 30: {20 * time.Minute, 30 * time.Minute},
	} {
		if got := [2]time.Duration{retryWait(r, failures, 0), retryWait(r, failures, 1)}; got != want {
			t.Errorf("after %d failures: %v, want %v", failures, got, want)
		}
	}
}
