// Package metrics serves the gateway's status in Prometheus's text format.
// docs/fleet.md lists the names.
package metrics

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"

	vm "github.com/VictoriaMetrics/metrics"

	"github.com/edgegw/edgegw/internal/api"
)

// Source returns the status.
type Source func(ctx context.Context) (api.Status, error)

// Handler answers a scrape. It costs no airtime and no flash write.
func Handler(source Source) http.Handler {
	return http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, err := source(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		var text bytes.Buffer
		write(&text, status)
		vm.WriteProcMetrics(&text)
		vm.WriteFDMetrics(&text)
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = text.WriteTo(w)
	}), timeout, "the store does not answer\n")
}

func write(w io.Writer, s api.Status) {
	gauge := func(name string, value int64) { vm.WriteGaugeUint64(w, "edgegw_"+name, uint64(max(value, 0))) }
	counter := func(name string, value uint64) { vm.WriteCounterUint64(w, "edgegw_"+name, value) }
	flag := func(name string, on bool) { gauge(name, map[bool]int64{true: 1}[on]) }

	gauge(labelled("build_info", "version", s.Version), 1)
	flag("connected", s.Connected)
	flag("time_trusted", s.TimeTrusted)
	gauge("warnings", int64(len(s.Warnings)))
	counter("connect_attempts_total", uint64(s.Attempts))
	counter("connections_total", uint64(s.Connections))
	vm.WriteGaugeFloat64(w, "edgegw_keepalive_interval_seconds", s.Keepalive.IntervalSeconds)

	gauge("outbox_messages", int64(s.Outbox.Messages))
	gauge("outbox_bytes", s.Outbox.Bytes)
	gauge("outbox_in_flight", int64(s.Outbox.InFlight))
	gauge("outbox_batching", int64(s.Outbox.Batching))
	gauge("dead_letters", int64(s.DeadLetters))
	for _, name := range slices.Sorted(maps.Keys(s.Subscriptions)) {
		gauge(labelled("subscription_pending", "name", name), int64(s.Subscriptions[name].Pending))
	}
	gauge("store_bytes", s.Store.Bytes)
	gauge("store_max_bytes", s.Store.MaxBytes)
	gauge("store_file_bytes", s.Store.FileBytes)
	counter("store_commits_total", s.Store.Commits)

	n := s.Counters
	counter("published_total", n.Published)
	counter("sent_total", n.Sent)
	counter("received_total", n.Received)
	counter("handled_total", n.Handled)
	exceptions := map[string]uint64{
		"refused_full": n.RefusedFull, "dropped_oldest": n.DroppedOldest, "dropped_qos0": n.DroppedQoS0,
		"dropped_dead_letters": n.DroppedDeadLetters, "unheard": n.Unheard, "expired": n.Expired, "deduplicated": n.Deduplicated,
		"possible_duplicates": n.PossibleDuplicates, "in_doubt": n.InDoubt, "lost_to_damage": n.LostToDamage,
	}
	for _, kind := range slices.Sorted(maps.Keys(exceptions)) {
		counter(labelled("exceptions_total", "kind", kind), exceptions[kind])
	}

	for _, cause := range slices.Sorted(maps.Keys(s.Usage.ByCause)) {
		gauge(labelled("usage_by_cause_bytes", "cause", cause), s.Usage.ByCause[cause])
	}
	gauge("usage_bytes", s.Usage.Bytes)
	gauge("budget_bytes", s.Usage.Budget)
	if m := s.Modem; m.Port != "" {
		counter("modem_recoveries_total", uint64(m.Recoveries))
		if m.SignalDBm != 0 {
			vm.WriteGaugeFloat64(w, "edgegw_modem_signal_dbm", float64(m.SignalDBm))
		}
	}
	if r := s.RemoteConfig; r != nil {
		gauge(labelled("remote_config_info", "id", r.ID), 1)
		flag("remote_config_on_trial", r.OnTrial)
	}
}

// labelled quotes as Go does, which for printable text is as Prometheus does.
func labelled(name, label, value string) string { return fmt.Sprintf("%s{%s=%q}", name, label, value) }
