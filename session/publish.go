package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/edgegw/edgegw/internal/private"
	"github.com/edgegw/edgegw/internal/store"
	"github.com/edgegw/edgegw/internal/topic"
)

// keyWindow is how long a publisher's Key is remembered.
const keyWindow = 7 * 24 * time.Hour

// anyTopic is the rule for a topic that is not listed.
var anyTopic = Topic{QoS: QoS1}

// ruleFor returns the first rule that matches a topic, or anyTopic.
func (s *Session) ruleFor(name string) (rule *Topic, listed bool) {
	if i := slices.IndexFunc(s.cfg.Topics, func(t Topic) bool { return topic.Match(t.Filter, name) }); i >= 0 {
		return &s.cfg.Topics[i], true
	}
	return &anyTopic, false
}

// draft is a local message that has passed its checks, and where it will go.
type draft struct {
	record
	rule *Topic
	key  []byte // hash of its Key
	up   bool   // goes to the broker
	// prompt skips the batch and the schedule.
	prompt bool
}

// Publish stores all of msgs, in order, or none, and returns once they are on flash.
func (s *Session) Publish(ctx context.Context, msgs ...Message) error {
	return s.call(ctx, func() error { return s.publish(msgs) })
}

func (s *Session) publish(msgs []Message) error {
	drafts := make([]draft, 0, len(msgs))
	var size int64
	urgent := true
	for i := range msgs {
		d, err := s.draft(&msgs[i], false)
		if err != nil {
			return err
		}
		if d.key == nil || !s.seenKey(d.key, keyWindow) {
			size += s.cost(&d)
			urgent = urgent && d.rule.Urgent
		}
		drafts = append(drafts, d)
	}
	if err := s.makeRoom(size, urgent); err != nil {
		s.totals.Counters.RefusedFull += uint64(len(msgs))
		return err
	}
	for i := range drafts {
		s.accept(&drafts[i])
	}
	return nil
}

// draft checks m and applies its topic's rule. A reply needs no rule.
func (s *Session) draft(m *Message, reply bool) (draft, error) {
	if err := check(m); err != nil {
		return draft{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	// No Local would not stop a retained one, which comes back at the next SUBSCRIBE.
	if slices.ContainsFunc(s.cfg.Subscriptions, func(sub Subscription) bool {
		return sub.Name == private.RemoteConfig && topic.Match(sub.Filter, m.Topic)
	}) {
		return draft{}, fmt.Errorf("%w: %q is remote_config.topic, where nothing on the box may publish; use another topic", ErrForbidden, m.Topic)
	}
	rule, listed := s.ruleFor(m.Topic)
	if !listed && len(s.cfg.Topics) > 0 && !reply {
		return draft{}, fmt.Errorf("%w: no entry under topics matches %q; add one, or correct the topic", ErrForbidden, m.Topic)
	}
	if rule.Owner != "" && rule.Owner != m.App {
		publisher := "not a known app"
		if m.App != "" {
			publisher = fmt.Sprintf("app %q", m.App)
		}
		return draft{}, fmt.Errorf("%w: topic %q belongs to app %q, and the publisher is %s", ErrForbidden, m.Topic, rule.Owner, publisher)
	}
	d := draft{record: recordOf(m, rule.QoS), rule: rule, up: !rule.Local}
	d.Local, d.Reply, d.Stamp = true, reply, s.clock.Stamp()
	d.ContentType = cmp.Or(d.ContentType, rule.Type)
	d.Expiry = cmp.Or(d.Expiry, rule.Expiry.Milliseconds())
	if m.Key != "" {
		d.key = hashKey("app "+m.App, []byte(m.Key))
	}
	size := d.packetSize()
	if rule.MessageID {
		size += idPropertySize
	}
	if size > s.cfg.MaxPacketSize {
		return draft{}, fmt.Errorf("%w: %d bytes with its topic, and the limit is %d; send less, or raise broker.max_packet_size",
			ErrTooLarge, size, s.cfg.MaxPacketSize)
	}
	return d, nil
}

// cost is about what accepting d adds to the store.
func (s *Session) cost(d *draft) (size int64) {
	one := d.cost()
	if d.up {
		size += one
	}
	if s.portNeedsRoom(d) || len(s.matching(d.Topic, true)) > 0 {
		size += one
	}
	return size
}

// cost is about what r takes in the store.
func (r *record) cost() int64 { return store.Cost(12, r.packetSize()+64) }

// accept stores a draft for which there is room.
func (s *Session) accept(d *draft) {
	if d.key != nil && !s.claimKey(d.key, keyWindow) {
		return
	}
	d.ID = s.nextSeq()
	s.totals.Counters.Published++
	targets := s.matching(d.Topic, true)
	heard := len(targets) > 0
	targets = s.dropRepeats(targets, &d.record)
	if s.port != nil {
		feeds, taken := s.askPort(&d.record)
		targets, heard = append(targets, feeds...), heard || taken
	}
	switch {
	case !d.up:
		if !heard {
			s.totals.Counters.Unheard++
		}
	case d.rule.Batch != nil && !d.prompt && d.batchable():
		s.stage(d)
	default:
		s.queue(d.record, d.ID, d.prompt || d.rule.Urgent, d.rule.MessageID)
	}
	s.enqueue(d.record, d.ID, targets)
}

// idPropertySize is what queue adds to a packet for a message ID.
const idPropertySize = 5 + len("id") + 16 + 2

// queue puts r in the outbox.
func (s *Session) queue(r record, seq uint64, urgent, withID bool) {
	if withID && !slices.ContainsFunc(r.Properties, func(p property) bool { return p.Name == "id" }) {
		r.Properties = append(slices.Clip(r.Properties), property{"id", formatID(r.ID)})
	}
	lane := tableNormal
	if urgent {
		lane = tableUrgent
	}
	r.Local, r.Cursors = false, nil
	s.put(lane, seqKey(seq), &r)
	s.untaken[lane] = min(s.untaken[lane], seq)
}
