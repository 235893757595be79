package session

import (
	"cmp"
	"hash/crc32"
	"slices"
	"time"

	"github.com/edgegw/edgegw/internal/batch"
	"github.com/edgegw/edgegw/internal/clock"
)

// group is an open batch. Its readings are on flash one by one, and sealing
// swaps them for one outbox row in a single commit.
type group struct {
	groupRecord
	id    uint32
	count int
	bytes int
	since clock.Stamp // of its oldest reading
	// closed is the last reading that must not wait for more.
	closed      uint64
	first, last uint64
}

func groupID(rule *Topic) uint32 { return crc32.ChecksumIEEE([]byte(rule.Filter)) }

func groupOf(rule *Topic) groupRecord {
	b := rule.Batch
	return groupRecord{
		Topic: b.Topic, JSON: b.JSON, Urgent: rule.Urgent, MessageID: rule.MessageID,
		MaxMessages: b.MaxMessages, MaxBytes: b.MaxBytes, MaxWait: b.MaxWait.Milliseconds(),
	}
}

// batchable reports whether a batch can carry all of r. Any other message goes alone.
func (r *record) batchable() bool {
	return !r.Retain && r.ResponseTopic == "" && len(r.Correlation) == 0 && len(r.Properties) == 0
}

func (r *record) batchBytes() int { return len(r.Topic) + len(r.Payload) }

func (s *Session) group(id uint32) *group {
	if i := slices.IndexFunc(s.groups, func(g *group) bool { return g.id == id }); i >= 0 {
		return s.groups[i]
	}
	g := &group{id: id}
	s.groups = append(s.groups, g)
	return g
}

func (g *group) add(seq uint64, r *record) {
	if g.count == 0 {
		g.first, g.since = seq, r.Stamp
	}
	g.last = seq
	g.count++
	g.bytes += r.batchBytes()
}

func (s *Session) loadGroups() {
	for key, body := range s.tx.Scan(tableGroups, nil) {
		decode(body, &s.group(idOf(key)).groupRecord)
	}
	var r record
	for key, body := range s.tx.Scan(tableStaged, nil) {
		decode(body, &r)
		s.group(idOf(key)).add(seqOf(key), &r)
	}
}

// adoptGroups applies the config to open batches. One whose topic is no longer
// batched is sealed as it stands.
func (s *Session) adoptGroups() {
	s.groups = slices.DeleteFunc(s.groups, func(g *group) bool {
		i := slices.IndexFunc(s.cfg.Topics, func(t Topic) bool { return t.Batch != nil && groupID(&t) == g.id })
		switch {
		case i >= 0:
			g.groupRecord = groupOf(&s.cfg.Topics[i])
			s.put(tableGroups, idKey(g.id), &g.groupRecord)
		case g.count == 0:
			s.tx.Delete(tableGroups, idKey(g.id))
			return true
		default:
			g.closed = s.totals.Seq
		}
		return false
	})
}

func (s *Session) stage(d *draft) {
	g := s.group(groupID(d.rule))
	if g.Topic == "" {
		g.groupRecord = groupOf(d.rule)
		s.put(tableGroups, idKey(g.id), &g.groupRecord)
	}
	s.put(tableStaged, pairKey(g.id, d.ID), &d.record)
	g.add(d.ID, &d.record)
}

// unstage removes a reading from its group.
func (s *Session) unstage(g *group, seq uint64) {
	var r record
	s.get(tableStaged, pairKey(g.id, seq), &r)
	s.tx.Delete(tableStaged, pairKey(g.id, seq))
	g.count--
	g.bytes -= r.batchBytes()
	for seq, body := range s.under(tableStaged, g.id, g.first) {
		decode(body, &r)
		g.first, g.since = seq, r.Stamp
		break
	}
}

// waitLeft is how long g may still wait for more readings.
func (s *Session) waitLeft(g *group) time.Duration {
	age, exact := s.clock.Age(g.since)
	// A batch of unknown age goes now, or short boots would keep it for ever.
	if !exact || g.first <= g.closed || g.count >= g.MaxMessages || g.bytes >= g.MaxBytes {
		return 0
	}
	return millis(g.MaxWait) - age
}

// sealDue seals the batches that have reached a limit. Sealing fixes the readings'
// dates, so it waits for a trusted time, or else for a connection.
func (s *Session) sealDue() {
	for _, g := range s.groups {
		if g.count == 0 || !s.due(s.now+s.waitLeft(g)) {
			continue
		}
		if _, trusted := s.clock.Now(); !trusted && s.conn == nil {
			s.wake(s.now + clock.Nap)
			continue
		}
		s.seal(g)
		s.wake(s.now)
	}
}

// place is the row in the outbox for a batch of g's readings up to last. It is the
// first's, unless that would pass for one that a window has let go.
func (s *Session) place(g *group, last uint64) uint64 {
	if g.first > g.closed && g.first <= s.totals.Released {
		return last
	}
	return g.first
}

// seal turns the oldest readings of g into one row.
func (s *Session) seal(g *group) {
	var members []record
	size := 0
	for _, body := range s.under(tableStaged, g.id, 0) {
		var r record
		decode(body, &r)
		if size += r.batchBytes(); len(members) > 0 && (len(members) >= g.MaxMessages || size > g.MaxBytes) {
			break
		}
		members = append(members, r)
	}
	members = slices.DeleteFunc(members, func(r record) bool {
		if !s.expired(&r) {
			return false
		}
		s.unstage(g, r.ID)
		s.expire(&r, tableNormal)
		return true
	})
	if len(members) == 0 {
		return
	}
	limit := s.cfg.MaxPacketSize
	if s.conn != nil {
		limit = min(limit, s.conn.limits.packetSize)
	}
	sealed := s.pack(g, members)
	for len(members) > 1 && sealed.packetSize()+idPropertySize > limit {
		members = members[:len(members)/2]
		sealed = s.pack(g, members)
	}
	row := s.place(g, members[len(members)-1].ID)
	for i := range members {
		s.unstage(g, members[i].ID)
	}
	s.queue(sealed, row, g.Urgent, g.MessageID)
}

// pack encodes members. The batch has the highest QoS among them, and lives as
// long as the longest-lived.
func (s *Session) pack(g *group, members []record) record {
	if g.Topic == "" { // the group's record was lost to damage, and its limits are 0
		return members[0]
	}
	sealed := record{ID: members[0].ID, Topic: g.Topic, Stamp: s.clock.Stamp()}
	entries := make([]batch.Entry, len(members))
	var life time.Duration
	for i := range members {
		r := &members[i]
		entries[i] = batch.Entry{Topic: r.Topic, Payload: r.Payload, ContentType: r.ContentType}
		entries[i].Time, _ = s.clock.Date(r.Stamp)
		sealed.QoS = max(sealed.QoS, r.QoS)
		if r.Expiry == 0 {
			life = clock.Forever
		} else {
			life = max(life, s.lifeLeft(r))
		}
	}
	if life < clock.Forever {
		sealed.Expiry = cmp.Or(life.Milliseconds(), 1)
	}
	format := batch.Msgpack
	if g.JSON {
		format = batch.JSON
	}
	sealed.Payload = batch.Encode(format, entries)
	return sealed
}
