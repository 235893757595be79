package keepalive

import (
	"slices"
	"time"

	"github.com/edgegw/edgegw/keepalive/internal/record"
)

// maxSaved is longer than any silence that a real record holds, and safe from overflow.
const maxSaved = 366 * 24 * time.Hour

// state is as much of the search as decides whether to save it again.
type state struct {
	good      time.Duration
	misses    int
	bracketed bool
}

func (m *limit) state() state { return state{m.good, len(m.misses), m.bracketed()} }

// Save returns what was learned, for [New], and whether it has changed enough since the last
// Save to be worth a write to flash. It does not change while the Learner stays settled.
func (l *Learner) Save() (saved []byte, changed bool) {
	m := &l.limit
	now, was := m.state(), l.saved
	// Once a limit is on flash, only a clearly different one replaces it.
	changed = (now.good-was.good).Abs() > percent(was.good, stride-1) ||
		!was.bracketed && (now.bracketed || now.misses != was.misses)
	if changed {
		l.saved = now
	}
	r := record.Record{Version: record.Version, Good: m.good, Misses: m.misses, WakeUp: slices.Max(m.delays[:])}
	saved, _ = r.MarshalMsg(nil) // cannot fail: the fields are numbers
	return saved, changed
}

func (l *Learner) restore(saved []byte) {
	var r record.Record
	if _, err := r.UnmarshalMsg(saved); err != nil || r.Version != record.Version {
		return
	}
	inOrder := slices.IsSorted(slices.Concat([]time.Duration{1, r.Good}, r.Misses, []time.Duration{maxSaved}))
	if !inOrder || len(r.Misses) > confirmations || r.WakeUp < 0 {
		return
	}
	l.limit.good, l.limit.misses, l.limit.delays[0] = r.Good, r.Misses, r.WakeUp
	l.saved = l.limit.state()
}
