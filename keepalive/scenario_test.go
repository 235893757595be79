// The simulations run on one goroutine, and the race detector only makes them slow.

//go:build !race

package keepalive_test

import (
	"testing"
	"time"
)

// some runs f on lossless links with a few limits, already settled.
func some(t *testing.T, f func(s *sim)) {
	for _, limit := range []time.Duration{90 * time.Second, 150 * time.Second, 10 * time.Minute, time.Hour, 6 * time.Hour} {
		for _, e := range expiries {
			for seed := range 3 {
				s := newSim(seed, limit, e)
				s.loss = 0
				f(s.boot().settle(t))
			}
		}
	}
}

// follow moves the limit and returns how long the box takes to settle on the new one.
func (s *sim) follow(t *testing.T, limit time.Duration) time.Duration {
	t.Helper()
	from, start := s.limit, s.now
	for s.limit = limit; !s.l.Settled() || s.share() < 0.8 || s.share() > 1; s.step() {
		if s.now-start > 3*month {
			t.Fatalf("%v, moved from %v: still at %v", s, from, s.l.Interval())
		}
	}
	return s.now - start
}

func TestFollowsALimitDown(t *testing.T) {
	var worst int
	for _, divisor := range []time.Duration{2, 40} {
		some(t, func(s *sim) {
			if limit := s.limit / divisor; limit >= 90*time.Second {
				s.lost = 0
				s.follow(t, limit)
				worst = max(worst, s.lost)
			}
		})
	}
	if t.Logf("at most %d connections lost", worst); worst > 9 {
		t.Error("want at most 4 to notice and 5 to settle")
	}
}

func TestFollowsALimitUp(t *testing.T) {
	some(t, func(s *sim) {
		s.run(month) // until probes are at their rarest
		before := s.limit
		if took, want := s.follow(t, 2*before), max(8*day, 200*before)+20*before; took > want {
			t.Errorf("%v: took %v, want at most %v", s, took, want)
		}
	})
}

func TestOutagesTeachNothing(t *testing.T) {
	some(t, func(s *sim) {
		s.writes = 0
		// Each outage starts as a connection is made, and swallows its first ping.
		for range 20 {
			from, until := s.now, s.now+s.limit+10*time.Minute
			s.outage = func(now time.Duration) bool { return now > from && now < until }
			s.step()
		}
		if s.lost < 20 || s.writes > 0 || !s.l.Settled() || s.share() < 0.8 {
			t.Errorf("%v: interval %v and %d writes after %d losses", s, s.l.Interval(), s.writes, s.lost)
		}
	})
}

func TestSparesTheFlash(t *testing.T) {
	var search, steady, months int
	some(t, func(s *sim) {
		search = max(search, s.writes)
		s.writes, s.loss = 0, 0.02
		s.run(month)
		steady += s.writes
		months++
	})
	t.Logf("at most %d writes to settle, then %d in %d months", search, steady, months)
	if search > 20 || steady > 0 {
		t.Error("want at most 20, then none")
	}
}

func TestARestartKeepsWhatWasLearned(t *testing.T) {
	some(t, func(s *sim) {
		s.lost, s.writes, s.now = 0, 0, 0
		s.boot()
		if !s.l.Settled() || s.share() < 0.8 {
			t.Errorf("%v: interval %v after a restart", s, s.l.Interval())
		}
		for range 20 {
			s.step()
		}
		if s.lost > 1 || s.writes > 0 { // a probe may fall due
			t.Errorf("%v: %d connections lost and %d writes", s, s.lost, s.writes)
		}
	})
}

func TestABoxThatRestartsDailyStillLearns(t *testing.T) {
	s := newSim(1, 2*time.Hour, silent)
	for _, limit := range []time.Duration{2 * time.Hour, 5 * time.Hour, 20 * time.Minute} {
		s.limit = limit
		for range 120 {
			s.now = 0
			s.boot().run(day)
		}
		if !s.l.Settled() || s.share() < 0.8 || s.share() > 1.1 {
			t.Errorf("%v: interval %v", s, s.l.Interval())
		}
	}
}

func TestWorksInSeconds(t *testing.T) {
	for limit := 2 * time.Second; limit < time.Minute; limit += time.Second {
		s := newSim(1, limit, silent)
		s.cfg.Min, s.cfg.Timeout, s.wakeUp, s.loss = time.Second, time.Second, 20*time.Millisecond, 0
		if s.boot().settle(t); s.lost > 5 || s.share() < 0.8 || s.share() > 1 {
			t.Errorf("%v: settled at %v after %d lost connections", s, s.l.Interval(), s.lost)
		}
	}
}

func TestSlowWakeUpsGetAMargin(t *testing.T) {
	for seed := range 20 {
		s := newSim(seed, 10*time.Minute, silent)
		s.wakeUp, s.loss = time.Minute, 0
		s.boot().settle(t)
		s.lost = 0
		if s.run(month); s.lost > 20 || s.l.Interval() < 8*time.Minute-30*time.Second {
			t.Errorf("seed %d: interval %v, %d connections lost in a month", seed, s.l.Interval(), s.lost)
		}
	}
}

func TestALimitNearTheCeiling(t *testing.T) {
	for over := -time.Minute; over <= time.Minute; over += time.Second {
		s := newSim(1, 20*time.Minute+over, silent)
		s.cfg.Max, s.loss = 20*time.Minute, 0
		s.boot().run(month)
		if pings := int(month / s.limit); s.lost > pings/50 || !s.l.Settled() || s.share() < 0.8 {
			t.Errorf("%v: interval %v, %d connections lost in a month", s, s.l.Interval(), s.lost)
		}
		if over > 2*s.wakeUp && (s.lost > 0 || s.l.Interval() != s.cfg.Max) {
			t.Errorf("%v: interval %v and %d connections lost, want the ceiling and none", s, s.l.Interval(), s.lost)
		}
	}
}
