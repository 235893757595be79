package session

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/edgegw/edgegw/internal/store"
	"github.com/edgegw/edgegw/internal/topic"
)

// cursor is a place in the inbox. A message is stored once, has an index entry for
// each cursor that it matched, and goes with the last of them.
type cursor struct {
	cursorRecord
	id      uint32
	pending int
	bytes   int64
}

// target is a cursor that a message is for, and its subscription unless it is a feed.
type target struct {
	cursor *cursor
	sub    *subscription
	tag    []byte
}

func (s *Session) loadCursors() {
	for key, body := range s.tx.Scan(tableCursors, nil) {
		c := &cursor{id: idOf(key)}
		decode(body, &c.cursorRecord)
		s.cursors[c.id] = c
		for _, body := range s.under(tableIndex, c.id, 0) {
			var e entry
			decode(body, &e)
			c.pending++
			c.bytes += e.Size
		}
	}
}

// newCursor's ID is random, so that it is never that of a cursor lost to damage.
func (s *Session) newCursor(r cursorRecord) *cursor {
	c := &cursor{cursorRecord: r}
	for c.id == 0 || s.cursors[c.id] != nil {
		c.id = rand.Uint32()
	}
	s.cursors[c.id] = c
	s.saveCursor(c)
	return c
}

func (s *Session) saveCursor(c *cursor) { s.put(tableCursors, idKey(c.id), &c.cursorRecord) }

// adoptSubscriptions gives each configured subscription its cursor, and marks the
// other cursors as gone.
func (s *Session) adoptSubscriptions() {
	byName := map[string]*cursor{}
	for _, c := range s.cursors {
		if !c.Feed && !c.Gone {
			byName[c.Name] = c
		}
	}
	for _, sub := range s.subs {
		if !sub.removed && !slices.ContainsFunc(s.cfg.Subscriptions, func(c Subscription) bool { return c.Name == sub.Name }) {
			sub.remove()
		}
		if c := s.cursors[sub.cursor.id]; c != nil {
			sub.cursor = c
		}
	}
	for _, config := range s.cfg.Subscriptions {
		sub := s.subscription(config.Name)
		if sub == nil {
			sub = &subscription{}
			s.subs = append(s.subs, sub)
		}
		sub.Subscription, sub.cursor = config, byName[config.Name]
		if sub.cursor == nil {
			sub.cursor = s.newCursor(cursorRecord{Name: config.Name})
		}
		delete(byName, config.Name)
	}
	for _, c := range byName {
		c.Gone = true
		s.saveCursor(c)
	}
}

// sweepCursors clears the entries of removed cursors, a chunk a commit. A delivery
// that is out may finish first.
func (s *Session) sweepCursors() {
	s.subs = slices.DeleteFunc(s.subs, func(sub *subscription) bool { return sub.removed && sub.idle() })
	for _, c := range s.cursors {
		if !c.Gone || slices.ContainsFunc(s.subs, func(sub *subscription) bool { return sub.cursor == c }) {
			continue
		}
		left := chunk
		for seq := range s.under(tableIndex, c.id, 0) {
			if left--; left < 0 {
				s.wake(s.now)
				return
			}
			if r := s.finishRow(c, seq); !c.Feed {
				s.giveUpAs(&r, c.Name, "", "its subscription was removed", seq <= c.Seen && c.Running)
			}
			if s.buriedEnough() {
				return
			}
		}
		s.tx.Delete(tableCursors, idKey(c.id))
		delete(s.cursors, c.id)
	}
}

// matching returns the local, or the broker's, subscriptions that match a topic.
func (s *Session) matching(name string, local bool) (targets []target) {
	for _, sub := range s.subs {
		if !sub.removed && sub.Local == local && topic.Match(sub.Filter, name) {
			targets = append(targets, target{cursor: sub.cursor, sub: sub})
		}
	}
	return targets
}

// enqueue stores r for its targets. One that has fallen too far behind gets a dead
// letter in its place, and so holds up no other.
func (s *Session) enqueue(r record, seq uint64, targets []target) {
	r.Cursors = nil
	size := r.cost() + store.Cost(12, 8)
	var refused []target
	var reasons []string
	for _, t := range targets {
		c := t.cursor
		if reason := s.overflow(t, size); reason != "" {
			refused, reasons = append(refused, t), append(reasons, reason)
			continue
		}
		s.put(tableIndex, pairKey(c.id, seq), &entry{Size: size, Tag: t.tag})
		c.pending++
		c.bytes += size
		r.Cursors = append(r.Cursors, c.id)
	}
	if len(r.Cursors) > 0 {
		s.put(tableInbox, seqKey(seq), &r)
	}
	// These may publish, which must come after r in every cursor's order.
	for i, t := range refused {
		if t.sub != nil {
			s.giveUp(&r, t.sub, reasons[i], false)
		} else {
			s.bury(deadRecord{Message: r, Subscription: t.cursor.Name, Reason: reasons[i]})
		}
	}
}

// overflow says why t can take no more, or is empty.
func (s *Session) overflow(t target, size int64) string {
	c, limit := t.cursor, maxFeedPending
	if t.sub != nil {
		limit = t.sub.MaxPending
	}
	switch {
	case c.pending >= limit:
		return fmt.Sprintf("%d messages were already pending, which is the limit (max_pending)", c.pending)
	case c.pending > 0 && c.bytes+size > s.share(c):
		return fmt.Sprintf("%d bytes were already pending, which is its share of the store", c.bytes)
	}
	return ""
}

// finishRow ends c's interest in a row, and returns the row.
func (s *Session) finishRow(c *cursor, seq uint64) (r record) {
	var e entry
	if !s.get(tableIndex, pairKey(c.id, seq), &e) {
		return r
	}
	s.tx.Delete(tableIndex, pairKey(c.id, seq))
	c.pending--
	c.bytes -= e.Size
	s.get(tableInbox, seqKey(seq), &r)
	if !s.indexed(seq, r.Cursors) {
		s.tx.Delete(tableInbox, seqKey(seq))
	}
	return r
}

// indexed reports whether any of cursors still has an entry for a row.
func (s *Session) indexed(seq uint64, cursors []uint32) bool {
	for _, id := range slices.Backward(cursors) {
		if s.tx.Get(tableIndex, pairKey(id, seq)) != nil {
			return true
		}
	}
	return false
}
