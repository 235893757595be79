package uplink

import (
	"math/rand/v2"
	"time"

	"github.com/edgegw/edgegw/internal/delay"
)

// retryWait is the wait after a number of failures in a row: doubling from Min, and
// stretched by up to a half so that a fleet drifts apart.
func retryWait(r Reconnect, failures int, random float64) time.Duration {
	wait := max(delay.Doubled(r.Min, r.Max/3*2, failures-1), r.Min)
	return min(wait+time.Duration(random*float64(wait/2)), r.Max)
}

// nextDial is the uptime at which the backoff ends.
func (r *runner) nextDial() time.Duration {
	h := &r.history
	if h.FailedAt == nil || h.Fingerprint != r.settings.fingerprint() {
		return 0
	}
	age, _ := r.clock.Age(*h.FailedAt)
	return r.clock.Uptime() + min(time.Duration(h.Wait)*time.Millisecond, r.settings.Reconnect.Max) - age
}

// backOff records a failure.
func (r *runner) backOff() {
	h := &r.history
	if fingerprint := r.settings.fingerprint(); h.Fingerprint != fingerprint {
		h.Failures, h.Fingerprint = 0, fingerprint
	}
	h.Failures++
	h.FailedAt, h.Wait = new(r.clock.Stamp()), retryWait(r.settings.Reconnect, h.Failures, rand.Float64()).Milliseconds()
	r.saveHistory()
}

// forgive ends the backoff, once a connection has shown that it works.
func (r *runner) forgive() {
	if r.history.Failures > 0 {
		r.history.Failures, r.history.FailedAt = 0, nil
		r.saveHistory()
	}
}
