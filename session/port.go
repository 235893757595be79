package session

import (
	"context"
	"iter"

	"github.com/edgegw/edgegw/internal/store"
)

// maxFeedPending is a feed's backlog past which new messages become dead letters.
const maxFeedPending = 10000

// Port is a local server whose clients publish and subscribe through the Session's
// own commits and inbox. Its methods run in the Session's loop and must not block.
type Port interface {
	// Route is told of each local publish, and each message under a Downlink filter,
	// in the commit that stores it. It returns the feeds to keep it for, and whether it
	// passed the message on without one.
	Route(tx *Tx, m *Message, from FeedID) (targets []FeedTarget, live bool)
	// Reload is called on Attach, and after a failed commit has undone the changes
	// of its transaction.
	Reload(tx *Tx)
}

// FeedID names a feed: a cursor in the inbox whose owner takes its messages in any
// order and number. It is never 0.
type FeedID uint32

// FeedTarget is a feed, and what its owner wants kept with the message.
type FeedTarget struct {
	Feed FeedID
	Tag  []byte
}

// FeedEntry is a message that a feed has yet to finish.
type FeedEntry struct {
	Seq     uint64
	Message Message
	Tag     []byte
	Expired bool
}

// Tx is a Port's hold on the commit in progress. It is valid until the function
// that was given it returns.
type Tx struct{ s *Session }

// Attach makes p the Session's Port. Nil detaches it.
func (s *Session) Attach(ctx context.Context, p Port) error {
	return s.call(ctx, func() error {
		if s.port = p; p != nil {
			p.Reload(&Tx{s})
		}
		return nil
	})
}

// Submit queues fn for the next commit. Calls from one goroutine keep their order.
// An error from fn undoes nothing.
func (s *Session) Submit(ctx context.Context, fn func(*Tx) error) Pending {
	return s.submit(ctx, func() error { return fn(&Tx{s}) })
}

// Store gives access to the Port's own tables, numbered from 32.
func (tx *Tx) Store() *store.Tx { return tx.s.tx }

// After runs effect, in the loop, once the commit has succeeded or failed.
func (tx *Tx) After(effect func(commit error)) { tx.s.after(effect) }

// Publish is Session.Publish within this commit. from is passed on to Route.
func (tx *Tx) Publish(m Message, from FeedID) error { return tx.s.publish([]Message{m}, from) }

// NewFeed makes a feed. Its name appears on its dead letters.
func (tx *Tx) NewFeed(name string) FeedID {
	return FeedID(tx.s.newCursor(cursorRecord{Name: name, Feed: true}).id)
}

// Feeds yields every feed.
func (tx *Tx) Feeds() iter.Seq[FeedID] {
	return func(yield func(FeedID) bool) {
		for id, c := range tx.s.cursors {
			if c.Feed && !c.Gone && !yield(FeedID(id)) {
				return
			}
		}
	}
}

// DropFeed removes a feed and discards its messages.
func (tx *Tx) DropFeed(id FeedID) {
	if c := tx.s.feed(id); c != nil {
		c.Gone = true
		tx.s.saveCursor(c)
	}
}

// Offer stores m for one feed alone.
func (tx *Tx) Offer(m Message, to FeedTarget) error {
	s := tx.s
	r := recordOf(&m, QoS1)
	if s.used()+r.cost() > s.publishLimit() || !s.tx.Room(r.cost()) {
		return ErrFull
	}
	r.ID, r.Stamp, r.Local = s.nextSeq(), s.clock.Stamp(), true
	s.enqueue(r, r.ID, s.feedTargets([]FeedTarget{to}))
	return nil
}

// Entries yields a feed's messages in commit order, from the row seq on.
func (tx *Tx) Entries(id FeedID, seq uint64) iter.Seq[FeedEntry] {
	s := tx.s
	return func(yield func(FeedEntry) bool) {
		for seq, body := range s.under(tableIndex, uint32(id), seq) {
			var e entry
			var r record
			if decode(body, &e) && s.get(tableInbox, seqKey(seq), &r) &&
				!yield(FeedEntry{Seq: seq, Message: s.message(&r), Tag: e.Tag, Expired: s.expired(&r)}) {
				return
			}
		}
	}
}

// Finish ends a feed's interest in a message.
func (tx *Tx) Finish(id FeedID, seq uint64) {
	if c := tx.s.feed(id); c != nil {
		tx.s.finishRow(c, seq)
	}
}

func (s *Session) feed(id FeedID) *cursor {
	if c := s.cursors[uint32(id)]; c != nil && c.Feed && !c.Gone {
		return c
	}
	return nil
}

func (s *Session) feedTargets(feeds []FeedTarget) (targets []target) {
	for _, f := range feeds {
		if c := s.feed(f.Feed); c != nil {
			targets = append(targets, target{cursor: c, tag: f.Tag})
		}
	}
	return targets
}

func (s *Session) askPort(r *record, from FeedID) (targets []target, live bool) {
	m := s.message(r)
	feeds, live := s.port.Route(&Tx{s}, &m, from)
	return s.feedTargets(feeds), live
}
