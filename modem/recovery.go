package modem

import (
	"fmt"
	"time"

	"github.com/edgegw/edgegw/modem/internal/ladder"
)

// A fault is a kind of trouble that recovery may cure.
type fault int

const (
	noPort fault = iota
	noAnswer
	noSIM
	garbled
	notSearching
	denied
	noBearer
	opensFail   // the module says that it is at fault, or says nothing
	opensVanish // opens time out: the path may be dead, or the server
	opensDoubt  // opens fail at once, for a reason that the module does not give
	faultKinds
)

// A policy says how long a fault is borne before each step, and which steps may help.
// Nothing that a server can cause goes as far as a reset.
type policy struct {
	name            string
	patience        time.Duration
	lowest, highest ladder.Step
}

var policies = [faultKinds]policy{
	noPort:       {"the port is missing", time.Minute, ladder.PowerCycle, ladder.PowerCycle},
	noAnswer:     {"the modem does not answer", bootTime - 5*time.Second, ladder.Reset, ladder.PowerCycle},
	noSIM:        {"the SIM cannot be read", 2 * time.Minute, ladder.Radio, ladder.PowerCycle},
	garbled:      {"the modem's replies make no sense", time.Minute, ladder.Reset, ladder.PowerCycle},
	notSearching: {"the modem does not search", 3 * time.Minute, ladder.Radio, ladder.PowerCycle},
	denied:       {"registration is denied", time.Hour, ladder.Radio, ladder.Reset},
	noBearer:     {"there is no data bearer", time.Minute, ladder.Radio, ladder.PowerCycle},
	opensFail:    {"the modem cannot open sockets", 0, ladder.Socket, ladder.PowerCycle},
	opensVanish:  {"connections time out", 5 * time.Minute, ladder.Bearer, ladder.Radio},
	opensDoubt:   {"no connection has opened for hours", 6 * time.Hour, ladder.Bearer, ladder.Radio},
}

const (
	// Patience doubles after this many steps, up to maxPatience: a wrong APN must not cost a reset an hour for years.
	quickSteps  = 3
	maxPatience = 6 * time.Hour
)

type recovery struct {
	entered time.Time // the present stage
	woken   bool      // the wake command was run, and the module has not answered since
	booting time.Time // until then, silence is a restart that the driver asked for
	saved   time.Time
	spells  [faultKinds]spell
}

// A spell is an unbroken run of one fault.
type spell struct {
	due   time.Time // of the next step; zero outside a spell
	steps int
}

// cured ends the spells of faults.
func (d *driver) cured(faults ...fault) {
	for _, f := range faults {
		// A module that comes back from a step for failed opens is not cured until one succeeds.
		if d.recovery.spells[f].steps > 0 && (f >= opensFail || d.recovery.spells[opensFail].steps == 0) {
			d.marks.Ladder.Recovered()
			d.keepMarks()
		}
		d.recovery.spells[f] = spell{}
	}
}

// postpone starts the wait for f's next step afresh when it is next seen.
func (d *driver) postpone(f fault) { d.recovery.spells[f].due = time.Time{} }

// persists notes that f is there, takes a step if one is due, and reports whether one was.
func (d *driver) persists(f fault) bool {
	r, p, now := &d.recovery, policies[f], time.Now()
	s := &r.spells[f]
	if s.due.IsZero() {
		s.due = now.Add(p.wait(s.steps))
	}
	if d.interrupted() || now.Before(s.due) || f <= noAnswer && now.Before(r.booting) {
		return false
	}
	if len(d.cfg.PowerCycleCommand) == 0 {
		p.highest = min(p.highest, ladder.Reset)
	}
	step, allowed := d.marks.Ladder.Next(d.host.now(), p.lowest, p.highest)
	if !allowed {
		// The counts must age on flash too, or a box that reboots often would never earn another step.
		if p.lowest <= p.highest && now.Sub(r.saved) > 10*time.Minute {
			r.saved = now
			d.keepMarks()
		}
		return false
	}
	r.saved = now
	d.keepMarks() // first, since the step may take the box down with the module
	d.status.Recoveries++
	d.status.LastRecovery = fmt.Sprintf("%v: %s", step, p.name)
	d.log.Warn("recovering the modem", "step", step.String(), "cause", p.name)
	d.take(step, fmt.Errorf("recovery: %s", p.name))
	s.steps++
	s.due = time.Now().Add(p.wait(s.steps))
	d.publish()
	return true
}

// wait returns the pause that follows so many steps.
func (p policy) wait(steps int) time.Duration {
	if p.patience == 0 && steps <= 2*int(ladder.PowerCycle) {
		return 0
	}
	return spread(min(max(p.patience, time.Second)<<min(max(steps-quickSteps, 0), 15), maxPatience))
}

func (d *driver) take(step ladder.Step, cause error) {
	d.dropConns(cause)
	switch step {
	case ladder.Socket:
		if d.sockets != nil {
			d.sockets.reset()
		}
	case ladder.Bearer:
		d.dialect.deactivate()
		d.fallBack(StageBearer, cause)
	case ladder.Radio:
		_, _ = d.askFor(radioTimeout, "AT+CFUN=0")
		_, _ = d.askFor(radioTimeout, "AT+CFUN=1")
		d.operatorTried = false
		d.fallBack(StageSIM, cause)
	default:
		d.restart(step)
	}
}

// restart resets the module, or cycles its power.
func (d *driver) restart(step ladder.Step) {
	if step == ladder.PowerCycle {
		// A USB port that is held open comes back under another name.
		d.closePort()
		if err := d.host.run(d.ctx, d.cfg.PowerCycleCommand); err != nil {
			d.log.Error("modem.power_cycle_command failed", "error", err)
		}
		d.recovery.woken = false // after power-on the module may need its key pressed
		d.recovery.booting = time.Now().Add(2 * bootTime)
		d.fallBack(StagePort, errRestarted)
		return
	}
	// Sent blind, since a module that does not answer may still listen.
	if d.note(d.engine.Tell(d.ctx, d.dialect.traits().reset)); d.status.Stage != StageModem {
		d.recovery.booting = time.Now().Add(2 * bootTime)
	}
	d.wait(time.Second, nil) // it goes on answering for a moment
	d.fallBack(StageModem, errRestarted)
}
