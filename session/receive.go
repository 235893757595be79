package session

import (
	"encoding/binary"

	"github.com/eclipse/paho.golang/packets"

	"github.com/edgegw/edgegw/internal/wire"
)

// lastSecond is the expiry, in milliseconds, of a message that came with 0 or 1 s left.
const lastSecond = 1000

func packetKey(id uint16) []byte { return binary.BigEndian.AppendUint16(nil, id) }

// onPublish stores a message from the broker. Its ack leaves after the commit.
func (s *Session) onPublish(p *packets.Publish, routeIDs []uint32) {
	c := s.conn
	if err := c.aliases.resolve(p); err != nil {
		c.end(err)
		return
	}
	r := received(p)
	var id inboundID
	repeat, doubtful := false, false
	if p.QoS == 2 {
		// The same ID with other content is new, from a broker that lost its state.
		hash := wire.ContentHash(p)
		repeat = s.get(tableInbound, packetKey(p.PacketID), &id) && id.Hash == hash
		if !repeat {
			id = inboundID{Hash: hash}
		}
		doubtful = repeat && (!p.Duplicate || id.Doubt && !id.Kept)
	}
	// An error code would make the broker drop the message, so one that does not fit
	// gets no answer. Nor do later ones, or they would overtake it.
	if c.needs > 0 || (!repeat || doubtful) && !s.roomInbound(r.cost()) {
		if p.QoS == 0 {
			s.totals.Counters.DroppedQoS0++
		} else if c.needs == 0 {
			c.needs = r.cost()
		}
		return
	}
	r.ID, r.Stamp = s.nextSeq(), s.clock.Stamp()
	if p.Duplicate && r.Expiry == lastSecond {
		// A broker finishes a delivery that it has begun, however late, and then shows
		// the least expiry that it can. That second counts as spent.
		r.Stamp.Up, r.Stamp.Wall = r.Stamp.Up-lastSecond, r.Stamp.Wall-lastSecond
	}
	switch {
	case doubtful:
		id.Kept = true
		s.bury(deadRecord{Message: r, Doubt: true, Reason: "in doubt: it repeats a message that was taken, and the broker may have lost its session in between"})
	case !repeat:
		s.totals.Counters.Received++
		s.route(r, routeIDs)
	}
	switch p.QoS {
	case 1:
		c.batch.Data = wire.AppendAck(c.batch.Data, packets.PUBACK, p.PacketID, 0)
	case 2:
		s.put(tableInbound, packetKey(p.PacketID), &id)
		c.batch.Data = wire.AppendAck(c.batch.Data, packets.PUBREC, p.PacketID, 0)
	}
}

// route puts a new message before the subscriptions that it is for.
func (s *Session) route(r record, routeIDs []uint32) {
	targets, downlink := s.routed(r.Topic, routeIDs)
	if len(targets) == 0 && downlink == notDownlink {
		s.giveUp(&r, nil, "no subscription matches its topic", false)
		return
	}
	wanted := len(targets) > 0
	targets = s.dropRepeats(targets, &r)
	if downlink == forPort && s.port != nil {
		feeds, taken := s.askPort(&r)
		if targets = append(targets, feeds...); !taken && !wanted {
			s.giveUp(&r, nil, "no client of the local MQTT port subscribes to its topic", false)
		}
	} else if downlink == forPort && !wanted {
		s.giveUp(&r, nil, "it came for the local MQTT port, which is not open", false)
	}
	s.enqueue(r, r.ID, targets)
}

func (s *Session) onPubrel(p *packets.Pubrel) {
	var reason byte
	if s.tx.Get(tableInbound, packetKey(p.PacketID)) == nil {
		reason = wire.IDNotFound
	}
	s.tx.Delete(tableInbound, packetKey(p.PacketID))
	s.conn.batch.Data = wire.AppendAck(s.conn.batch.Data, packets.PUBCOMP, p.PacketID, reason)
}

func (s *Session) forgetInbound() {
	for key := range s.tx.Scan(tableInbound, nil) {
		s.tx.Delete(tableInbound, key)
	}
}

func (s *Session) doubtInbound() {
	for key, body := range s.tx.Scan(tableInbound, nil) {
		var id inboundID
		decode(body, &id)
		s.put(tableInbound, key, &inboundID{Hash: id.Hash, Doubt: true})
	}
}
