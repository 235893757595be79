package uplink

import (
	"sync"
	"time"

	"github.com/edgegw/edgegw/internal/budget"
	"github.com/edgegw/edgegw/internal/clock"
	"github.com/edgegw/edgegw/internal/delay"
	"github.com/edgegw/edgegw/keepalive"
)

const (
	// maxUnsaved is the most usage that a power cut may forgive. Less than this waits
	// for a commit that happens anyway.
	maxUnsaved = 32 << 10
	// maxBuffered is how many bytes of earlier writes may be taken to be still on their way.
	maxBuffered = 32 << 10
)

// traffic sees every byte of the link, below TLS, and tells the budget and the
// keepalive. So acks and handshakes count like anything else.
type traffic struct {
	clock *clock.Clock
	nudge func()

	mu        sync.Mutex
	meter     *budget.Meter
	lastLevel budget.Level
	wire      budget.Wire
	writing   budget.Cause
	// unread is the cost of bytes whose packet is not yet known.
	unread int64
	spent  int64 // on this connection

	// While a connection is up:
	learner *keepalive.Learner
	// armed is when Run will look next. An event that is due sooner nudges it.
	armed     time.Duration
	idle      bool
	lastAt    time.Duration
	written   int64
	unreplied time.Duration // when the first write since the last read was, or 0
	// sentBy is when the slowest link would have carried all that was written.
	sentBy time.Duration
}

func (t *traffic) restore(plan budget.Plan, saved []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.meter = budget.New(plan, saved)
}

// save returns the usage if any of it is not on flash.
func (t *traffic) save() []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.meter == nil || t.meter.Unsaved() == 0 {
		return nil
	}
	return t.meter.Save()
}

func (t *traffic) setPlan(plan budget.Plan) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.meter.SetPlan(plan)
}

func (t *traffic) level() budget.Level {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.meter.Level(t.date())
}

func (t *traffic) affords(size, underWay, bytesUnderWay int) budget.Verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.meter.Affords(t.date(), size, underWay, bytesUnderWay)
}

// date is the time to give the meter. It is called with the lock held.
func (t *traffic) date() time.Time {
	now, trusted := t.clock.Now()
	t.meter.SetTrusted(trusted)
	return now
}

func (t *traffic) report() budget.Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.meter.Report(t.date())
}

// add is called with the lock held.
func (t *traffic) add(cause budget.Cause, n int64) {
	now := t.date()
	t.meter.Add(now, cause, n)
	t.spent += n
	if level := t.meter.Level(now); level != t.lastLevel || level == budget.Spent {
		t.lastLevel = level
		t.nudge()
	}
}

// dialed counts a dial: its lookup, and its TCP handshake if it came to one.
func (t *traffic) dialed(lookup, resolved, opened bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.spent, t.written, t.sentBy, t.writing = 0, 0, 0, budget.Connect
	if lookup {
		t.add(budget.Connect, budget.Lookup)
	}
	if opened {
		t.add(budget.Connect, t.wire.Open())
	} else if resolved {
		t.add(budget.Connect, t.wire.FailedOpen())
	}
}

// attach ends the handshake, and starts the keepalive.
func (t *traffic) attach(l *keepalive.Learner, serverKeepAlive time.Duration) {
	t.charge(budget.Connect)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.learner, t.lastAt, t.unreplied, t.idle = l, t.clock.Uptime(), 0, false
	l.Connected(t.lastAt, serverKeepAlive)
}

// detach counts the end of a connection.
func (t *traffic) detach() {
	t.charge(budget.Connect)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.learner = nil
	t.add(budget.Connect, t.wire.Close())
}

// willWrite says what the next writes are for.
func (t *traffic) willWrite(cause budget.Cause) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.writing = cause
}

// charge says what the last reads were for.
func (t *traffic) charge(cause budget.Cause) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.unread > 0 {
		t.add(cause, t.unread)
		t.unread = 0
	}
}

// wrote is called before the write, so that no reply can be seen to come first.
func (t *traffic) wrote(n int) {
	t.event(func(now time.Duration) {
		t.add(t.writing, t.wire.Wrote(now, n))
		t.written += int64(n)
		t.sentBy = min(max(t.sentBy, now), now+delay.Transfer(maxBuffered)) + delay.Transfer(n)
		if t.unreplied == 0 {
			t.unreplied = now
		}
	}, (*keepalive.Learner).Sent)
}

func (t *traffic) read(n int) {
	t.event(func(now time.Duration) {
		t.unread += t.wire.Read(now, n)
		t.unreplied = 0
	}, (*keepalive.Learner).Received)
}

func (t *traffic) ponged() { t.event(func(time.Duration) {}, (*keepalive.Learner).Ponged) }

func (t *traffic) event(count func(time.Duration), tell func(*keepalive.Learner, time.Duration)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.clock.Uptime()
	count(now)
	if t.learner == nil {
		return
	}
	tell(t.learner, now)
	if at, action := t.learner.Next(); t.idle || action != keepalive.None && at < t.armed {
		t.nudge()
	}
	t.lastAt, t.idle = now, false
}
