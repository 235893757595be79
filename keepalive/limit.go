package keepalive

import (
	"slices"
	"time"
)

// A lost connection costs about ten pings, so the search climbs, where a right guess costs one
// ping, and does not bisect, where half of the guesses cost a connection.
const (
	// leap is the growth of the interval until the first miss. Past leapUntil a month has too
	// few pings to pay for that miss, and the search only strides.
	leap      = 3
	leapUntil = 210 * time.Minute
	// stride is the growth after that, and creep the growth just under a miss, in percent.
	stride = 12
	creep  = 6
	// confirmations is how many misses settle the search. One may be chance.
	confirmations = 2

	// A settled search probes upward after minPatience pings, then half as often each time,
	// down to once in maxRest.
	minPatience = 200
	maxRest     = 7 * 24 * time.Hour
	// Two lost pings in a row look like a limit. Under frequent, where being wrong costs most
	// and a probe least, one more probe comes after secondLook pings.
	frequent   = 90 * time.Minute
	secondLook = 12
)

// limit is the search for the NAT's idle limit. Silences are as the NAT sees them: the gap
// between packets here, plus the time that the radio takes to wake.
type limit struct {
	// floor and ceiling bound the interval. The ceiling wins.
	floor, ceiling time.Duration
	// good is the longest silence survived.
	good time.Duration
	// misses are the shortest silences above good that were not survived, in order.
	misses []time.Duration
	// strikes counts failures at silences that were good, the last at struck, since such a
	// silence was survived.
	strikes int
	struck  time.Duration
	// delays holds how long the latest pings took to be answered, the newest first.
	delays [64]time.Duration
	// rested counts the pings since the last miss, or failure at the ceiling. At patience it is time to probe.
	rested, patience int64
	// wary is how many more pings stay a margin under a ceiling that was reached.
	wary int
}

func percent(d time.Duration, n int64) time.Duration { return d / 100 * time.Duration(n) }

func (m *limit) fixed() bool { return m.floor >= m.ceiling }

// bracketed reports whether the limit is known to lie just above good.
func (m *limit) bracketed() bool {
	return len(m.misses) == confirmations && m.near(m.misses[confirmations-1])
}

// near reports whether a miss is within about a stride of good.
func (m *limit) near(miss time.Duration) bool { return miss <= percent(m.good, 100+stride+creep/2) }

func (m *limit) settled() bool { return m.fixed() || m.good >= m.ceiling || m.bracketed() }

// resting reports whether the interval is held under a known limit.
func (m *limit) resting() bool { return m.bracketed() && m.rested < max(m.patience, 1) }

// telling reports whether a silence is long enough to say anything about the NAT.
func (m *limit) telling(silence time.Duration) bool { return silence >= percent(m.floor, 90) }

// untried reports whether a silence is clearly longer than any survived.
func (m *limit) untried(silence time.Duration) bool {
	return !m.fixed() && m.telling(silence) && silence > percent(m.good, 100+creep/2)
}

// wakeUp returns the time to allow for the radio to wake after a silence. One very slow
// wake-up must not eat the interval, nor hold up a search for long.
func (m *limit) wakeUp(silence time.Duration) time.Duration {
	delays := m.delays[:]
	if !m.resting() {
		delays = delays[:len(delays)/4]
	}
	return min(slices.Max(delays), silence/7)
}

func (m *limit) interval() time.Duration {
	var silence time.Duration
	switch {
	case m.resting():
		// The margin is for late timers and coarse ones in the NAT.
		silence = percent(m.good, 99) - min(percent(m.good, 2), time.Second/2)
	case m.good >= m.ceiling && m.wary > 0:
		silence = percent(m.ceiling, 99)
	case m.good >= m.ceiling:
		return m.ceiling
	case len(m.misses) == 0:
		silence = max(min(m.good*leap, leapUntil), percent(m.good, 100+stride))
	case m.near(m.misses[0]):
		silence = percent(m.good, 100+creep)
	default:
		silence = percent(m.good, 100+stride)
	}
	// An eighth of the whole is a seventh of the gap, as in wakeUp.
	gap := silence - m.wakeUp(silence/8*7)
	return min(max(gap, m.floor), m.ceiling)
}

// resume starts the wait for the next probe after a restart. The wait is not saved, to spare
// the flash, so it starts at an arbitrary point: a box that restarts daily still probes.
func (m *limit) resume(now time.Duration) {
	if m.patience == 0 && m.bracketed() {
		m.patience = m.maxPatience()
		m.rested = now.Microseconds() % m.patience
	}
}

func (m *limit) maxPatience() int64 { return max(minPatience, int64(maxRest/m.good)) }

// answered records a ping, sent after gap and answered delay later.
func (m *limit) answered(gap, delay time.Duration) {
	copy(m.delays[1:], m.delays[:])
	m.delays[0] = delay
	silence := gap + min(delay, gap/7)
	if m.resting() && gap <= m.good {
		// A slow answer may have been slow on its way down, and must not push the interval up.
		silence = min(silence, m.good)
	}
	m.survived(silence)
	m.rested++
	m.wary = max(m.wary-1, 0)
}

// survived records a silence that the connection outlived.
func (m *limit) survived(silence time.Duration) {
	if m.fixed() || !m.telling(silence) {
		return
	}
	if silence >= percent(m.struck, 85) {
		m.strikes = 0
	}
	if silence <= m.good {
		return
	}
	// A probe that is repeated comes out a little shorter or longer than the one that missed.
	disproved := percent(silence, 101)
	if m.bracketed() {
		disproved = silence
	}
	m.good = silence
	m.misses = slices.DeleteFunc(m.misses, func(miss time.Duration) bool { return miss <= disproved })
}

// failed records a silence after which the connection was dead though the network was up.
func (m *limit) failed(silence time.Duration) {
	probed := m.untried(silence) || silence > m.good && !m.resting()
	switch {
	case m.fixed() || m.good == 0:
	case probed && m.good < m.ceiling:
		m.miss(silence)
	case silence <= m.ceiling+m.ceiling/4: // longer, the box was suspended
		m.strike(silence)
	}
}

func (m *limit) miss(silence time.Duration) {
	if m.bracketed() {
		m.patience, m.rested = min(max(2*m.patience, minPatience), m.maxPatience()), 0
		return
	}
	m.misses = append(m.misses, silence)
	slices.Sort(m.misses)
	m.misses = m.misses[:min(len(m.misses), confirmations)]
	m.patience, m.rested = minPatience, 0
	if m.good < frequent {
		m.patience = secondLook
	}
}

// strike starts the search again from the floor once chance no longer explains the failures.
// Frequent pings give chance more tries, so they take one more.
func (m *limit) strike(silence time.Duration) {
	m.strikes++
	m.struck = silence
	if m.good >= m.ceiling && !m.bracketed() {
		// Limits and ceilings are both round numbers. Where they are nearly the same, pings fail
		// after slow wake-ups only: often, but seldom in a row.
		if m.rested < 2*secondLook {
			m.wary = minPatience
		}
		m.rested = 0
	}
	if m.strikes > 3 || m.strikes == 3 && m.good >= frequent {
		m.good, m.misses, m.strikes = 0, nil, 0
	}
}
