package session

import "context"

// Announce queues a message of the gateway's own, and returns its row. The topic
// rules cannot refuse, batch or divert it, though one can make it urgent, and it may
// use the room kept for replies. If the row stale still waits, m takes its place.
func (s *Session) Announce(ctx context.Context, m Message, urgent bool, stale uint64) (row uint64, err error) {
	if err := check(&m); err != nil {
		return 0, err
	}
	err = s.call(ctx, func() error {
		r := recordOf(&m, QoS1)
		r.Stamp = s.clock.Stamp()
		for _, lane := range lanes {
			if !s.taken[stale] && s.tx.Get(lane, seqKey(stale)) != nil {
				r.ID, row = stale, stale
				s.put(lane, seqKey(row), &r)
				return nil
			}
		}
		if !s.roomReply(r.cost()) {
			return ErrFull
		}
		rule, _ := s.ruleFor(m.Topic)
		row = s.nextSeq()
		r.ID = row
		s.totals.Counters.Published++
		s.queue(r, row, urgent || rule.Urgent, false)
		return nil
	})
	return row, err
}
