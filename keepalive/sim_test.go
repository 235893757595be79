// The simulations run on one goroutine, and the race detector only makes them slow.

//go:build !race

package keepalive_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/edgegw/edgegw/keepalive"
)

const (
	month = 30 * day

	// IP bytes over TLS. A reconnect is a lookup, 13 segments, and a resumed handshake with CONNECT.
	pingBytes      = 204
	reconnectBytes = 180 + 13*52 + 1300
)

// expiry is how a NAT treats a connection that it has forgotten.
type expiry string

const (
	silent     expiry = "silent"
	resetReply expiry = "RST in reply"
	resetIdle  expiry = "RST at expiry"
)

var expiries = []expiry{silent, resetReply, resetIdle}

// sim is an idle box behind a NAT.
type sim struct {
	cfg    keepalive.Config
	l      *keepalive.Learner
	rng    *rand.Rand
	limit  time.Duration
	expiry expiry
	// A ping reaches the NAT after between a tenth of wakeUp and all of it, and its answer
	// takes a twentieth. The share loss of pings takes the connection with it.
	wakeUp time.Duration
	loss   float64
	// outage, if set, says when there is no coverage. The modem does not notice.
	outage func(time.Duration) bool

	now, natSeen time.Duration
	flash        []byte
	bytes        int
	// lost counts the connections lost, and expired those that the NAT took.
	lost, expired, writes int
}

func newSim(seed int, limit time.Duration, e expiry) *sim {
	return &sim{
		cfg: keepalive.Config{Min: time.Minute, Max: 18 * time.Hour, Timeout: 2 * time.Minute, MaxSilence: time.Hour},
		rng: rand.New(rand.NewPCG(uint64(seed), uint64(limit)+uint64(len(e)))), limit: limit, expiry: e,
		wakeUp: 10 * time.Second, loss: 0.02,
	}
}

// boot starts the box from what is on its flash.
func (s *sim) boot() *sim {
	s.l = keepalive.New(s.cfg, s.flash)
	s.connect()
	return s
}

func (s *sim) connect() {
	s.now += s.delay()
	s.bytes += reconnectBytes
	s.natSeen = s.now - s.wakeUp/20
	s.l.Connected(s.now, -1)
}

func (s *sim) delay() time.Duration {
	return s.wakeUp/10 + time.Duration(s.rng.Int64N(int64(s.wakeUp*9/10)))
}

func (s *sim) down() bool { return s.outage != nil && s.outage(s.now) }

func (s *sim) drop() {
	s.lost++
	s.l.Lost(s.now, false)
	s.l.Redialed(s.now+s.wakeUp, !s.down())
	for s.down() {
		s.now += time.Minute
	}
	s.connect()
}

// step runs to the end of the next ping or connection.
func (s *sim) step() {
	at, _ := s.l.Next()
	if end := s.natSeen + s.limit + s.wakeUp/20; s.expiry == resetIdle && end < at {
		s.now = end
		s.expired++
		s.drop()
	} else {
		s.ping(at)
	}
	if state, changed := s.l.Save(); changed {
		s.flash = state
		s.writes++
	}
}

func (s *sim) ping(at time.Duration) {
	s.now = at
	s.bytes += pingBytes
	s.l.Sent(at)
	s.l.Pinged(at)
	arrives := at + s.delay()
	expired := arrives-s.natSeen > s.limit
	if expired {
		s.expired++
	}
	switch {
	case s.down() || s.rng.Float64() < s.loss || expired && s.expiry == silent:
		s.now, _ = s.l.Next()
		s.drop()
	case expired:
		s.now = arrives + s.wakeUp/20
		s.drop()
	default:
		s.natSeen, s.now = arrives, arrives+s.wakeUp/20
		s.l.Received(s.now)
		s.l.Ponged(s.now)
	}
}

func (s *sim) run(d time.Duration) {
	for end := s.now + d; s.now < end; {
		s.step()
	}
}

func (s *sim) settle(t *testing.T) *sim {
	t.Helper()
	for end := s.now + month; !s.l.Settled(); s.step() {
		if s.now > end {
			t.Fatalf("%v: not settled after a month", s)
		}
	}
	return s
}

// share returns the interval as a fraction of the limit.
func (s *sim) share() float64 { return float64(s.l.Interval()) / float64(s.limit) }

func (s *sim) String() string { return fmt.Sprintf("limit %v, %s", s.limit, s.expiry) }

// oracleBytes returns what a pinger that knew the limit is expected to have spent by now.
// It waits as long as the slowest wake-up allows.
func (s *sim) oracleBytes() float64 {
	period := s.limit - s.wakeUp*9/20
	return reconnectBytes + float64(s.now)/float64(period)*(pingBytes+s.loss*reconnectBytes)
}

// limits returns round limits, as carriers set them, and others 7% apart from 90 s to 6 h.
func limits() []time.Duration {
	all := []time.Duration{150 * time.Second, 5 * time.Minute, 30 * time.Minute, time.Hour, 2 * time.Hour, 6 * time.Hour}
	for d := 90 * time.Second; d < 6*time.Hour; d = (d * 107 / 100).Round(time.Second) {
		all = append(all, d)
	}
	return all
}

func each(f func(limit time.Duration, e expiry)) {
	for _, limit := range limits() {
		for _, e := range expiries {
			f(limit, e)
		}
	}
}

func TestSettlesOnALosslessLink(t *testing.T) {
	lost, share := 0, 1.0
	each(func(limit time.Duration, e expiry) {
		for seed := range 20 {
			s := newSim(seed, limit, e)
			s.loss = 0
			s.boot().settle(t)
			if s.lost > 5 || s.share() < 0.8 || s.share() > 1 {
				t.Errorf("%v, seed %d: settled at %v after %d lost connections", s, seed, s.l.Interval(), s.lost)
			}
			lost, share = max(lost, s.lost), min(share, s.share())
		}
	})
	t.Logf("worst run: %d connections lost, %.1f%% of the limit", lost, 100*share)
}

// Lost pings can imitate any limit, so here the bounds hold for nearly every run, not for all.
func TestSettlesThoughPingsAreLost(t *testing.T) {
	var runs, low, costly, expired, most int
	var slowest time.Duration
	each(func(limit time.Duration, e expiry) {
		for seed := range 50 {
			s := newSim(seed, limit, e).boot().settle(t)
			runs++
			expired, most = max(expired, s.expired), max(most, s.lost)
			if s.lost > 5 {
				costly++
			}
			if s.share() < 0.8 {
				low++
				slowest = max(slowest, s.follow(t, s.limit))
			}
		}
	})
	t.Logf("%d runs: at most %d connections lost to the NAT; %d lost more than 5 in all; %d first settled under 80%%", runs, expired, costly, low)
	t.Logf("the worst lost %d, and the slowest took %v to rise", most, slowest.Round(time.Hour))
	if expired > 5 || costly > runs/100 || low > runs/100 || slowest > 2*month {
		t.Error("want at most 5, each of the others in at most 1% of the runs, and a rise within two months")
	}
}

func TestAMonthCostsLittleMoreThanKnowingTheLimit(t *testing.T) {
	var worst, best = 0.0, 9.0
	var where string
	var months, over int
	var dearest float64
	each(func(limit time.Duration, e expiry) {
		// The fewer pings a month has, the more months it takes to average out the lost ones.
		var spent, oracle float64
		for seed := range 1 + int(limit/(3*time.Minute)) {
			s := newSim(seed, limit, e).boot()
			s.run(month)
			spent += float64(s.bytes)
			oracle += s.oracleBytes()
			alone := float64(s.bytes) / s.oracleBytes()
			if months++; alone > 1.25 {
				over++
			}
			dearest = max(dearest, alone)
		}
		ratio := spent / oracle
		if ratio > 1.25 {
			t.Errorf("limit %v, %s: %.3f times the bytes", limit, e, ratio)
		}
		if best = min(best, ratio); ratio > worst {
			worst, where = ratio, fmt.Sprintf("limit %v, %s", limit, e)
		}
	})
	t.Logf("mean bytes of the first 30 days: %.3f to %.3f times the oracle's, the worst at %s", best, worst, where)
	t.Logf("%d of %d single months were over 1.25 times that mean, the dearest at %.2f", over, months, dearest)
}
