package session

import (
	"crypto/sha256"
	"math"
	"time"
)

// Keys stop repeats: a publisher's Key, and a subscription's DedupeKey. Each is
// kept by its hash, and logged under its window in order of arrival, so that
// those which have run out are always at the head of a log.

func hashKey(scope string, key []byte) []byte {
	sum := sha256.Sum256(append(append([]byte(scope), 0), key...))
	return sum[:16]
}

// seenKey reports whether hash was claimed within window. Where its age cannot be
// known it still counts.
func (s *Session) seenKey(hash []byte, window time.Duration) bool {
	var k keyRecord
	if !s.get(tableKeys, hash, &k) {
		return false
	}
	age, _ := s.clock.Age(k.Stamp)
	return age < window
}

// claimKey records hash, or reports false and counts a repeat.
func (s *Session) claimKey(hash []byte, window time.Duration) bool {
	if s.seenKey(hash, window) {
		s.totals.Counters.Deduplicated++
		return false
	}
	s.pruneKeys()
	seq := s.nextSeq()
	s.put(tableKeys, hash, &keyRecord{Seq: seq, Stamp: s.clock.Stamp()})
	s.tx.Put(tableKeyLog, pairKey(uint32(min(math.Ceil(window.Seconds()), math.MaxUint32-1)), seq), hash)
	return true
}

// pruneKeys removes a few keys from the head of each log, which is more than a
// claim adds. Past their share of the store, keys go before their time.
func (s *Session) pruneKeys() {
	for window, ok := s.nextKeyLog(0); ok; window, ok = s.nextKeyLog(window + 1) {
		left := 4
		for seq, hash := range s.under(tableKeyLog, window, 0) {
			var k keyRecord
			current := s.get(tableKeys, hash, &k) && k.Seq == seq
			crowded := s.tx.Bytes(tableKeys)+s.tx.Bytes(tableKeyLog) > s.keyLimit()
			if left == 0 || current && !crowded && s.seenKey(hash, time.Duration(window)*time.Second) {
				break
			}
			if current {
				s.tx.Delete(tableKeys, hash)
			}
			s.tx.Delete(tableKeyLog, pairKey(window, seq))
			left--
		}
	}
}

func (s *Session) nextKeyLog(from uint32) (window uint32, ok bool) {
	for key := range s.tx.Scan(tableKeyLog, idKey(from)) {
		return idOf(key), true
	}
	return 0, false
}
