package uplink

import (
	"net"
	"sync"
	"time"

	"github.com/edgegw/edgegw/internal/budget"
	"github.com/edgegw/edgegw/internal/clock"
	"github.com/edgegw/edgegw/internal/wire"
	"github.com/edgegw/edgegw/keepalive"
)

const (
	// maxUnsaved is the most usage that a power cut may forgive. Less than this waits
	// for a commit that happens anyway.
	maxUnsaved = 32 << 10
	// slowestWrite, in bytes a second, extends the timeout of a long write.
	slowestWrite = 500
	// maxBuffered is how many bytes of earlier writes may be taken to be still on their way.
	maxBuffered = 32 << 10
)

// sendTime is how long n bytes take on the slowest link.
func sendTime(n int) time.Duration { return time.Duration(n) * time.Second / slowestWrite }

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
		t.sentBy = min(max(t.sentBy, now), now+sendTime(maxBuffered)) + sendTime(n)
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

// meteredConn is the connection below TLS.
type meteredConn struct {
	net.Conn
	traffic *traffic
	plain   bool // there is no TLS, so each write is whole packets
	// timeout bounds a write, and during the handshake a read too.
	timeout time.Duration
	// During the handshake, writes wait for the next read, so that the end of TLS and
	// the CONNECT share a segment.
	handshake bool
	held      []byte
	// heard is told of bytes that are more than a ping's answer.
	heard func()
}

// pongSize is more than a PINGRESP takes under any TLS cipher.
const pongSize = 64

func (c *meteredConn) Write(p []byte) (int, error) {
	if c.handshake {
		c.held = append(c.held, p...)
		return len(p), nil
	}
	return c.write(p)
}

func (c *meteredConn) write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout + sendTime(len(p)))); err != nil {
		return 0, err
	}
	c.traffic.wrote(len(p))
	// After a kill, a modem fills the send that was open with junk, which without TLS
	// could pass for the rest of a packet. So it is told where packets start.
	if modem, ok := c.Conn.(interface{ WriteMessages([][]byte) (int, error) }); ok && c.plain {
		return modem.WriteMessages(wire.Split(p))
	}
	return c.Conn.Write(p)
}

func (c *meteredConn) Read(p []byte) (int, error) {
	if c.handshake {
		if err := c.flush(); err != nil {
			return 0, err
		}
		if err := c.SetReadDeadline(time.Now().Add(c.timeout)); err != nil {
			return 0, err
		}
	}
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.traffic.read(n)
	}
	if n > pongSize && c.heard != nil {
		c.heard()
	}
	return n, err
}

func (c *meteredConn) flush() (err error) {
	if len(c.held) > 0 {
		_, err = c.write(c.held)
		c.held = nil
	}
	return err
}

func (c *meteredConn) endHandshake(timeout time.Duration) error {
	c.handshake, c.timeout = false, timeout
	// A connection that has just failed shows that at its next read.
	_ = c.SetReadDeadline(time.Time{})
	return c.flush()
}
