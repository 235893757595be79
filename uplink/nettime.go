package uplink

import (
	"context"
	"errors"
	"time"
)

const (
	// timeWait bounds one question to the Link, which may have to ask an NTP server.
	timeWait = 90 * time.Second
	// The date is asked for again after these: soon while it is unknown, and
	// otherwise only against drift.
	timeRetry   = 5 * time.Minute
	timeRefresh = 7 * 24 * time.Hour
)

// askTime gets the date from the Link, if it is wanted.
func (r *runner) askTime(ctx context.Context) {
	now := r.clock.Uptime()
	_, trusted := r.clock.Now()
	if r.timeAt == 0 && trusted && !r.settings.SetSystemTime {
		r.timeAt = now + timeRefresh
	}
	if now < r.timeAt {
		return
	}
	r.timeAt = now + timeRetry
	if r.fetchTime(ctx, r.settings) {
		r.timeAt = now + timeRefresh
	}
}

func (c *Client) fetchTime(ctx context.Context, s *settings) bool {
	ctx, cancel := context.WithTimeout(ctx, timeWait)
	defer cancel()
	now, err := s.Link.Time(ctx)
	if err != nil {
		s.Logger.Debug("the network gave no time", "error", err)
		return false
	}
	c.clock.Set(now)
	if s.SetSystemTime {
		if err := c.clock.SetSystem(now); err != nil {
			s.Logger.Warn("cannot set the system clock; time.set_system needs CAP_SYS_TIME", "error", err)
		}
	}
	return true
}

// chaseTime asks a few more times while a connection lives without a trusted date.
// Networks may send theirs some time after the attach.
func (c *Client) chaseTime(ctx context.Context, s *settings) {
	for _, wait := range []time.Duration{30 * time.Second, 5 * time.Minute, 40 * time.Minute} {
		if _, trusted := c.clock.Now(); trusted {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
			c.fetchTime(ctx, s)
		}
	}
}

// doubtClock makes the next attempt ask for the date, if a certificate's dates were
// what failed.
func (r *runner) doubtClock(err error) {
	var failure *stageError
	if errors.As(err, &failure) && failure.stage == StageClock {
		r.timeAt = r.clock.Uptime()
	}
}
