package session

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/eclipse/paho.golang/packets"

	"github.com/edgegw/edgegw/internal/store"
	"github.com/edgegw/edgegw/internal/wire"
)

// Some brokers refuse a message by hanging up. After carefulStrikes connections
// have ended at one row it is sent alone, on a link that has just answered a
// ping, and at maxStrikes it counts as refused.
const (
	carefulStrikes = 3
	maxStrikes     = 5
)

// limits is what a CONNACK allows.
type limits struct {
	window, packetSize, aliases    int
	qos                            byte
	retain, ids, wildcards, shared bool
}

func limitsOf(p *packets.Properties) limits {
	offered := func(flag *byte) bool { return flag == nil || *flag == 1 }
	l := limits{
		window: maxWindow, packetSize: math.MaxInt32, qos: 2,
		retain: offered(p.RetainAvailable), ids: offered(p.SubIDAvailable),
		wildcards: offered(p.WildcardSubAvailable), shared: offered(p.SharedSubAvailable),
	}
	if p.ReceiveMaximum != nil {
		l.window = min(max(int(*p.ReceiveMaximum), 1), maxWindow)
	}
	if p.MaximumPacketSize != nil && *p.MaximumPacketSize > 0 {
		l.packetSize = int(min(*p.MaximumPacketSize, math.MaxInt32))
	}
	if p.TopicAliasMaximum != nil {
		l.aliases = min(int(*p.TopicAliasMaximum), maxAliases)
	}
	if p.MaximumQOS != nil {
		l.qos = min(*p.MaximumQOS, 2)
	}
	return l
}

// objection says why the broker can never take r, or is empty.
func (l *limits) objection(r *record) string {
	if size := r.packetSize(); size > l.packetSize {
		return fmt.Sprintf("too large for the broker: %d bytes, and it takes %d", size, l.packetSize)
	}
	if r.Retain && !l.retain {
		return "the broker takes no retained messages"
	}
	return ""
}

// Attempt is a CONNECT that is on record.
type Attempt struct {
	// CleanStart is set unless the stored state belongs to this broker.
	CleanStart bool

	broker string
	// doubt says that an earlier CONNECT was never answered. The broker may have
	// made a new session then, and would now say Session Present all the same.
	doubt bool
}

// Connecting records that a CONNECT is about to leave. The state of any other
// broker is kept until a CONNACK commits.
func (s *Session) Connecting(ctx context.Context, broker string) (a Attempt, err error) {
	err = s.call(ctx, func() error {
		known := s.link.Broker == broker || s.link.Adopt || s.returnsTo(broker)
		a = Attempt{CleanStart: !known, broker: broker, doubt: s.link.Connecting}
		s.link.Connecting = true
		s.saveLink()
		return nil
	})
	return a, err
}

// Connected commits the effects of a successful CONNACK, and starts sending.
func (s *Session) Connected(a Attempt, ack *packets.Connack) (*Conn, error) {
	c := newConn(s, limitsOf(ack.Properties))
	err := s.call(context.Background(), func() error {
		switch {
		case s.returnsTo(a.broker):
			s.takeBack(ack.SessionPresent)
		case a.CleanStart:
			s.setAside()
			s.sessionLost()
		case !ack.SessionPresent:
			s.sessionLost()
		case a.doubt:
			s.sessionInDoubt()
		case s.cfg.Resubscribe:
			s.unconfirmRoutes()
		}
		if s.link.Broker != a.broker {
			s.link.Suspect, s.link.Strikes = 0, 0
		}
		s.link.Broker, s.link.Adopt, s.link.Connecting = a.broker, false, false
		s.conn, s.downgraded = c, false
		clear(s.refusals)
		s.startCarefully()
		s.scrub()
		s.planRoutes()
		s.queueBirth()
		s.saveLink()
		s.saveClock()
		return nil
	})
	return c, err
}

func (s *Session) saveLink() { s.put(tableMeta, keyLink, &s.link) }

// sessionLost sends again, as new, whatever was in flight.
func (s *Session) sessionLost() {
	for _, f := range s.flights {
		if f.dup {
			s.totals.Counters.PossibleDuplicates++
		}
		s.unassign(f)
	}
	s.link.Scrub = false
	s.forgetInbound()
	s.forgetRoutes()
}

func (s *Session) sessionInDoubt() {
	for _, f := range s.flights {
		if f.Released && f.Doubt == "" {
			f.Doubt, s.flightsChanged = "a CONNACK was lost, so the broker may have dropped it with its session", true
		}
	}
	s.doubtInbound()
	s.unconfirmRoutes()
}

func (s *Session) startCarefully() {
	c := s.conn
	if !slices.ContainsFunc(lanes[:], func(lane store.Table) bool { return s.tx.Get(lane, seqKey(s.link.Suspect)) != nil }) {
		s.link.Suspect, s.link.Strikes = 0, 0 // it was refused, dropped or has expired
	}
	c.careful = s.link.Strikes >= carefulStrikes
	// The row that a broker hangs up on may be behind the first unanswered one.
	for _, f := range s.flights {
		f.alone = c.careful
	}
	if c.careful {
		c.probing, c.askedAt = true, s.now
		c.batch.Data = wire.AppendPing(c.batch.Data)
	}
}

// scrub releases every packet ID, after a salvage lost track of them. One that the
// broker still held would make it take the next message for a repeat.
func (s *Session) scrub() {
	c := s.conn
	if s.link.Scrub = s.link.Scrub && c.limits.qos == 2; !s.link.Scrub {
		return
	}
	c.scrubbing, c.askedAt = true, s.now
	for id := uint16(1); id <= maxPacketID; id++ {
		c.batch.Data = wire.AppendAck(c.batch.Data, packets.PUBREL, id, 0)
	}
}

// queueBirth queues the birth message, unless the last one is still to be sent.
func (s *Session) queueBirth() {
	if s.cfg.Birth == nil {
		return
	}
	atQoS2 := slices.ContainsFunc(s.flights, func(f *flight) bool { return f.Seq == s.link.Birth && f.qos == 2 && f.dup })
	if !atQoS2 && s.tx.Get(tableUrgent, seqKey(s.link.Birth)) != nil {
		return
	}
	r := recordOf(s.cfg.Birth, QoS1)
	r.ID, r.Stamp, r.Retain = s.nextSeq(), s.clock.Stamp(), r.Retain && s.conn.limits.retain
	s.link.Birth = r.ID
	s.queue(r, r.ID, true, false)
}

// disconnected ends the connection for the session. If the broker or the link
// ended it, that counts against the first unanswered row.
func (s *Session) disconnected(blame bool) {
	c := s.conn
	i := slices.IndexFunc(s.flights, func(f *flight) bool { return f.sent && f.qos > 0 && !f.received })
	var suspect *flight
	if blame && i >= 0 {
		suspect = s.flights[i]
	}
	s.conn = nil
	if suspect != nil {
		s.strike(suspect, c.careful)
	}
	s.groundFlights()
}

func (s *Session) strike(f *flight, careful bool) {
	if s.link.Suspect != f.Seq {
		s.link.Suspect, s.link.Strikes = f.Seq, 0
	}
	if s.link.Strikes < carefulStrikes || careful && f.alone {
		s.link.Strikes++
	}
	if s.link.Strikes >= maxStrikes {
		s.link.Suspect, s.link.Strikes = 0, 0
		s.refuse(f, fmt.Sprintf("%d connections in a row ended with the broker not answering it", maxStrikes))
	}
	s.saveLink()
}
