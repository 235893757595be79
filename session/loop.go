package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edgegw/edgegw/internal/clock"
	"github.com/edgegw/edgegw/internal/store"
)

const (
	// maxOps bounds the queue of operations, and so the size of a commit.
	maxOps = 512
	// maxReturns bounds the Handlers that one commit settles.
	maxReturns = 64
	// chunk bounds the rows that one commit moves for a job that may be long.
	chunk = 256
	// handlerWait is how long a commit may wait for a Handler that has just started.
	handlerWait = time.Millisecond
	// failurePause keeps a failing disk from being tried in a tight loop.
	failurePause = time.Second
	// repairPause spaces the salvages that find no room. Each reads the whole file.
	repairPause = time.Minute
)

// op is work for the loop. Its result, if anybody waits for one, is sent after
// the commit.
type op struct {
	run    func() error
	result chan error
	err    error
}

// step is the state of the transaction in progress.
type step struct {
	tx      *store.Tx
	now     time.Duration
	wakeAt  time.Duration
	effects []func(error)
	// buried is the size of the dead letters that it has made.
	buried int64
}

// after runs effect once the transaction has committed or failed.
func (s *Session) after(effect func(commit error)) { s.effects = append(s.effects, effect) }

// wake asks for another step no later than at.
func (s *Session) wake(at time.Duration) { s.wakeAt = min(s.wakeAt, at) }

// due reports whether at has come, and otherwise asks for a step then.
func (s *Session) due(at time.Duration) bool {
	if s.now >= at {
		return true
	}
	s.wake(at)
	return false
}

// Pending is an operation that has been handed to the Session.
type Pending struct {
	s      *Session
	result chan error
}

// Wait returns the operation's error, or its commit's.
func (p Pending) Wait() error {
	select {
	case err := <-p.result:
		return err
	case <-p.s.done:
	}
	select {
	case err := <-p.result:
		return err
	default:
		return p.s.err
	}
}

// submit queues fn. The context counts only until then, so that a caller always
// learns whether its change was made.
func (s *Session) submit(ctx context.Context, fn func() error) Pending {
	p := Pending{s, make(chan error, 1)}
	if err := ctx.Err(); err != nil {
		p.result <- err
		return p
	}
	select {
	case s.ops <- op{run: fn, result: p.result}:
	case <-ctx.Done():
		p.result <- ctx.Err()
	case <-s.done:
	}
	return p
}

func (s *Session) call(ctx context.Context, fn func() error) error { return s.submit(ctx, fn).Wait() }

// post queues fn for a caller that needs no result.
func (s *Session) post(fn func()) { s.postTo(s.ops, fn) }

func (s *Session) postTo(queue chan<- op, fn func()) {
	select {
	case queue <- op{run: func() error { fn(); return nil }}:
	case <-s.done:
	}
}

func (s *Session) loop() {
	defer close(s.done)
	defer s.stop()
	timer := time.NewTimer(clock.Nap)
	defer timer.Stop()
	s.wakeAt = clock.Forever
	var batch []op
	for s.err == nil {
		clear(batch)
		batch = batch[:0]
		closing := false
		select {
		case o := <-s.ops:
			batch = append(batch, o)
		case o := <-s.returns:
			batch, s.started = append(batch, o), s.started-1
		case <-timer.C:
			if s.clock.Uptime() < s.wakeAt {
				timer.Reset(s.clock.Until(s.wakeAt))
				continue
			}
		case <-s.quit:
			closing = true
		}
		batch = s.awaitHandlers(batch, timer)
		for n := min(len(s.ops), maxOps); n > 0; n-- {
			batch = append(batch, <-s.ops)
		}
		s.commit(batch, closing)
		if closing {
			s.err = ErrClosed
		}
		timer.Reset(s.clock.Until(s.wakeAt))
	}
}

// awaitHandlers takes the Handlers that have returned, and gives those that the last
// commit started a moment to do so, so that a quick one's ack needs no commit of its own.
func (s *Session) awaitHandlers(batch []op, timer *time.Timer) []op {
	running := s.started
	s.started = 0
	for n := len(s.returns); n > 0; n-- {
		batch, running = append(batch, <-s.returns), running-1
	}
	wait := s.startedAt + handlerWait - s.clock.Uptime()
	if running <= 0 || wait <= 0 {
		return batch
	}
	for timer.Reset(wait); running > 0; running-- {
		select {
		case o := <-s.returns:
			batch = append(batch, o)
		case <-timer.C:
			return batch
		}
	}
	return batch
}

// commit runs batch, and the work that follows from it, in one transaction.
func (s *Session) commit(batch []op, closing bool) {
	s.now, s.wakeAt, s.buried = s.clock.Uptime(), clock.Forever, 0
	var activity Activity
	wrote := false
	err := s.db.Update(func(tx *store.Tx) {
		s.tx = tx
		if !s.loaded {
			s.load()
		}
		used := s.used()
		for i := range batch {
			batch[i].err = batch[i].run()
		}
		if !closing && s.due(s.retryAt) {
			s.advance()
		}
		if closing || tx.Dirty() || s.flightsChanged || s.due(s.landAt) {
			s.landFlights()
		}
		s.spareReserve(used)
		if closing || tx.Dirty() || s.clock.Unsaved() {
			s.put(tableHot, keyTotals, &s.totals)
			s.saveRider()
			if closing || s.clock.Unsaved() {
				s.saveClock()
			}
		}
		activity, wrote = s.observe(), tx.Dirty()
	})
	s.tx = nil
	if err != nil {
		err = s.fail(err)
	} else if wrote {
		s.failure = nil
	}
	for _, effect := range s.effects {
		effect(err)
	}
	clear(s.effects)
	s.effects = s.effects[:0]
	if err == nil {
		s.letOut(activity)
	}
	s.reportGate()
	for _, o := range batch {
		if o.result != nil && err != nil {
			o.result <- err
		} else if o.result != nil {
			o.result <- o.err
		}
	}
}

// advance does the work that nobody asks for.
func (s *Session) advance() {
	if s.port != nil {
		s.port.Tick(&Tx{s})
	}
	s.sweepCursors()
	for _, sub := range s.subs {
		s.dispatch(sub)
	}
	s.watchBudget()
	s.sealDue()
	s.sweepExpired()
	if c := s.conn; c != nil {
		if !c.careful {
			s.sendRoutes()
		}
		s.transmit()
		// It may be a SUBSCRIBE that the broker hangs up on, so messages go first.
		if c.careful && !c.probing && c.unanswered == 0 {
			s.sendRoutes()
		}
		s.watchConn()
	}
	if s.port != nil {
		s.port.Send(&Tx{s})
	}
}

// fail recovers from a failed commit as a restart would: the connection ends,
// since its state may be ahead of the file, and the mirror is loaded again.
func (s *Session) fail(err error) error {
	s.cfg.Logger.Error("a commit failed", "error", err)
	s.failure, s.loaded = err, false
	s.retryAt = s.now + failurePause
	s.wakeAt = s.retryAt
	if s.conn != nil {
		s.conn.end(fmt.Errorf("%w: %w", ErrStore, err))
		s.conn = nil
	}
	if errors.Is(err, store.ErrDamaged) && s.now >= s.repairAt {
		if failed := s.db.Repair(); errors.Is(failed, store.ErrFull) {
			s.repairAt = s.clock.Uptime() + repairPause
		} else if failed != nil {
			s.err = fmt.Errorf("%w: %w", ErrClosed, failed)
		}
	}
	if errors.Is(err, store.ErrFull) {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
}

// stop releases whatever still waits on the loop.
func (s *Session) stop() {
	if s.conn != nil {
		s.conn.end(s.err)
	}
	for _, sub := range s.subs {
		if sub.out != nil && sub.out.cancel != nil {
			sub.out.cancel()
		}
	}
}

func (s *Session) saveClock() {
	memory := s.clock.Memory()
	s.put(tableMeta, keyClock, &memory)
}
