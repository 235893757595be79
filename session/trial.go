package session

import (
	"context"
	"encoding/binary"
	"slices"
)

// A config on trial may name another broker and then be rolled back. The session at the
// old one is set aside meanwhile, since a Clean Start on the way back would throw away
// the commands that wait there.

// Trial says whether a config is on trial. When a trial ends, the session that it set
// aside is kept only if it is that of broker, the one now in force.
func (s *Session) Trial(ctx context.Context, on bool, broker string) error {
	return s.call(ctx, func() error {
		if !on && s.link.Former != nil && s.link.Former.Broker != broker {
			s.link.Former = nil
			s.saveLink()
		}
		if s.link.Trial != on {
			s.link.Trial = on
			s.saveLink()
		}
		return nil
	})
}

func (s *Session) returnsTo(broker string) bool {
	return s.link.Former != nil && s.link.Former.Broker == broker
}

// setAside is called as the session moves to another broker.
func (s *Session) setAside() {
	if !s.link.Trial || s.link.Former != nil || s.link.Broker == "" {
		return
	}
	former := &formerLink{Broker: s.link.Broker, Routes: s.routes}
	former.Scrub = s.link.Scrub || slices.ContainsFunc(s.flights, func(f *flight) bool { return f.qos == 2 && f.dup })
	for key, body := range s.tx.Scan(tableInbound, nil) {
		var id inboundID
		decode(body, &id)
		former.Inbound = append(former.Inbound, formerID{binary.BigEndian.Uint16(key), id.Hash})
	}
	s.link.Former = former
}

// takeBack ends the session of the trial and, if the old broker has kept its own, goes
// on with that. Nothing says that no CONNACK was lost on the way, so it is in doubt.
func (s *Session) takeBack(present bool) {
	former := s.link.Former
	s.link.Former = nil
	s.sessionLost()
	if !present {
		return
	}
	s.routes, s.link.Scrub = former.Routes, former.Scrub
	for _, id := range former.Inbound {
		s.put(tableInbound, packetKey(id.ID), &inboundID{Hash: id.Hash})
	}
	s.sessionInDoubt()
}
