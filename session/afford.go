package session

import (
	"time"

	"github.com/edgegw/edgegw/internal/budget"
)

// budgetPoll is how often a held lane looks for a new period.
const budgetPoll = 10 * time.Minute

// afford judges the first transmission of a normal row. One that does not fit waits for
// the answers to those before it, which make the count exact, and then holds the lane.
func (s *Session) afford(size int) budget.Verdict {
	if s.cfg.Affords == nil {
		return budget.Fits
	}
	c := s.conn
	verdict := s.cfg.Affords(size, c.unanswered, c.unansweredBytes)
	if verdict == budget.NotNow && c.unanswered == 0 {
		s.unaffordable = size
		s.wake(s.now + budgetPoll)
	}
	return verdict
}

// watchBudget lets the normal lane go again once its first row fits.
func (s *Session) watchBudget() {
	if s.unaffordable == 0 {
		return
	}
	if s.cfg.Affords != nil && s.cfg.Affords(s.unaffordable, 0, 0) == budget.NotNow {
		s.wake(s.now + budgetPoll)
	} else {
		s.unaffordable = 0
	}
}
