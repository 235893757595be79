// Package keepalive decides when an MQTT client pings, and learns the longest silence that the
// carrier's NAT allows, so that it pings as seldom as it can.
//
// Two clocks run. The broker's counts only what the client sends; the NAT's counts both
// directions. A [Learner] is told of all traffic and answers with the next thing to do. It does
// no I/O and reads no clock: every now is the time since boot, and never decreases.
package keepalive

import (
	"math"
	"time"
)

// Config bounds what a [Learner] may do.
type Config struct {
	// Min is the first and shortest interval: one second if less, Max if more.
	// Max is the longest. If they are equal the interval is fixed. If Max is 0 nothing is
	// pinged, unless the broker sets a Server Keep Alive.
	Min, Max time.Duration
	// Timeout is how long a ping may go without a byte in reply: two minutes if 0.
	Timeout time.Duration
	// MaxSilence is how long writes may go on without a byte in reply before one is followed
	// by a ping: for ever if 0.
	MaxSilence time.Duration
}

// Announce returns the Keep Alive for CONNECT: Max in seconds, or 0 if that does not fit.
func (c Config) Announce() uint16 {
	if c.Max <= 0 || c.Max > math.MaxUint16*time.Second {
		return 0
	}
	return uint16((c.Max + time.Second - 1) / time.Second)
}

// Action is what a [Learner] asks of its caller.
type Action int

const (
	// None means that nothing is due until another event.
	None Action = iota
	// Ping means write a PINGREQ and call [Learner.Pinged].
	Ping
	// GiveUp means that a ping went unanswered: close the connection and call [Learner.Lost].
	GiveUp
)

// redialWindow is how soon after a loss a connection must be up again to show that coverage
// was not the cause. It leaves room for running handlers and a slow handshake.
const redialWindow = 5 * time.Minute

// A Learner follows the connections made over one network, one after another.
// It is not safe for concurrent use.
type Learner struct {
	cfg   Config
	limit limit
	saved state
	link  link
	// brokerLimit is the Keep Alive in force, 0 for none.
	brokerLimit time.Duration
	loss        loss
}

// link is the traffic of the current connection.
type link struct {
	up             bool
	sent, received time.Duration
	// unanswered is set from a write, the first at askedAt, until any byte arrives.
	unanswered bool
	askedAt    time.Duration
	// gap is the longest silence that no received byte has yet shown to be survived.
	// The write at gapEnd ended it.
	gap, gapEnd time.Duration
	pinging     bool
	pingedAt    time.Duration
}

func (k *link) active() time.Duration { return max(k.sent, k.received) }

// loss is how the last connection ended.
type loss struct {
	at time.Duration
	// silence is what the NAT may have run out of, 0 if it is not to blame.
	silence time.Duration
}

// New returns a Learner that goes on from saved, a result of [Learner.Save].
// If saved is nil or unreadable it starts afresh.
func New(cfg Config, saved []byte) *Learner {
	cfg.Min = max(cfg.Min, time.Second)
	if cfg.Max > 0 {
		cfg.Min = min(cfg.Min, cfg.Max)
	}
	if cfg.Timeout <= 0 {
		cfg.Timeout = 2 * time.Minute
	}
	l := &Learner{cfg: cfg, limit: limit{floor: cfg.Min, ceiling: cfg.Max}}
	l.restore(saved)
	return l
}

// Connected reports a new connection. serverKeepAlive is the CONNACK's Server Keep Alive,
// or negative if it has none.
func (l *Learner) Connected(now, serverKeepAlive time.Duration) {
	l.link = link{up: true, sent: now, received: now}
	l.brokerLimit = serverKeepAlive
	if serverKeepAlive < 0 {
		l.brokerLimit = time.Duration(l.cfg.Announce()) * time.Second
	}
	l.limit.ceiling = l.cfg.Max
	if l.brokerLimit > 0 {
		l.limit.ceiling = min(l.cfg.Max, l.brokerLimit)
	}
	l.limit.resume(now)
}

// Sent reports that bytes were written, acks and pings included.
func (l *Learner) Sent(now time.Duration) {
	k := &l.link
	if gap := now - k.active(); gap > k.gap && !k.pinging {
		k.gap, k.gapEnd = gap, now
	}
	if !k.unanswered {
		k.unanswered, k.askedAt = true, now
	}
	k.sent = now
}

// Received reports that bytes were read, acks and ping responses included.
func (l *Learner) Received(now time.Duration) {
	k := &l.link
	switch {
	case !k.up:
	case k.pinging && k.unanswered && k.pingedAt-k.gapEnd < l.cfg.Min/10:
		l.limit.answered(k.gap, now-k.pingedAt)
	case k.unanswered:
		// The time since the write may be the radio waking, which the NAT does not see
		// as a silence of its own.
		l.limit.survived(k.gap)
		if !k.pinging {
			// Past Timeout it is one, as between an ack and the next command.
			l.limit.survived(now - k.active() - l.cfg.Timeout)
		}
	default:
		l.limit.survived(now - k.received)
	}
	k.received, k.unanswered, k.gap = now, false, 0
}

// Pinged reports that a PINGREQ was written. [Learner.Sent] may come before or after it.
func (l *Learner) Pinged(now time.Duration) {
	l.Sent(now)
	if !l.link.pinging {
		l.link.pinging, l.link.pingedAt = true, now
	}
}

// Ponged reports a PINGRESP. [Learner.Received] may come before or after it.
func (l *Learner) Ponged(now time.Duration) {
	l.Received(now)
	l.link.pinging = false
}

// Next returns the next action and when it is due, which may be in the past. Any event can
// change both. A ping's timeout counts from the last byte received, since a long download
// delays the response.
func (l *Learner) Next() (at time.Duration, action Action) {
	k := &l.link
	switch {
	case !k.up:
		return 0, None
	case k.pinging:
		return max(k.pingedAt, k.received) + l.cfg.Timeout, GiveUp
	case l.cfg.Max <= 0 && l.brokerLimit == 0:
		return 0, None
	case l.cfg.Max <= 0:
		return k.sent + l.brokerLimit, Ping
	}
	at = k.active() + l.limit.interval()
	if l.brokerLimit > 0 {
		at = min(at, k.sent+l.brokerLimit)
	}
	// Only a write trips this, so the ping finds the radio awake, and a lone ack costs none.
	if k.unanswered && l.cfg.MaxSilence > 0 && k.sent-k.askedAt >= l.cfg.MaxSilence {
		at = min(at, k.sent)
	}
	// QoS 0 after a silence of untried length may have gone nowhere, and nothing else would tell.
	if l.limit.untried(k.gap) {
		at = min(at, k.gapEnd+l.cfg.Timeout)
	}
	return at, Ping
}

// Lost reports that the connection ended. It is blameless if the cause is known not to be the
// NAT: the broker sent DISCONNECT, the modem lost coverage, or the caller had no more use for
// it. Closing it over an unanswered ping or an overdue ack is not blameless.
func (l *Learner) Lost(now time.Duration, blameless bool) {
	k := l.link
	l.link, l.loss = link{}, loss{at: now}
	if !k.up || blameless {
		return
	}
	var silence time.Duration
	if k.gap > 0 {
		silence = k.gap + l.limit.wakeUp(k.gap)
	}
	if !k.pinging {
		// Some NATs send RST as they forget a connection.
		silence = max(silence, now-k.active())
	}
	if l.limit.telling(silence) {
		l.loss.silence = silence
	}
}

// Suspect reports, between [Learner.Lost] and [Learner.Redialed], that the loss looks like an
// expired NAT, so that the caller should dial at once, with no backoff. It takes a silence of
// about Min, which bounds how often that happens.
func (l *Learner) Suspect() bool { return l.loss.silence > 0 }

// Redialed reports the result of the first dial after [Learner.Lost]. A loss teaches something
// only if that dial succeeds within five minutes; otherwise the network was down.
func (l *Learner) Redialed(now time.Duration, ok bool) {
	if ok && l.Suspect() && now-l.loss.at <= redialWindow {
		l.limit.failed(l.loss.silence)
	}
	l.loss = loss{}
}

// Interval returns the silence after which a ping is due, or 0 if none ever is.
func (l *Learner) Interval() time.Duration {
	if l.cfg.Max <= 0 {
		return l.brokerLimit
	}
	return l.limit.interval()
}

// Settled reports whether the search is over: the interval is fixed, at its ceiling, or just
// under the NAT's limit. It stays true through the rare probe for a limit that has risen.
func (l *Learner) Settled() bool { return l.limit.settled() }
