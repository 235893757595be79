// Package attest is the module's end of a serial line, for tests on fake time.
package attest

import (
	"io"
	"sync"
	"testing"
	"time"
)

// A Line is a port whose far end is a function.
type Line struct {
	answer func(written string) string
	out    chan string
	rest   string
	closed chan struct{}
	close  func()
}

// New returns a Line that passes each write to answer, and gives its result to the reader.
func New(answer func(written string) string) *Line {
	l := &Line{answer: answer, out: make(chan string, 4096), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	return l
}

// Say sends bytes that nobody asked for.
func (l *Line) Say(raw string) {
	if raw != "" {
		l.out <- raw
	}
}

func (l *Line) Read(p []byte) (int, error) {
	if l.rest == "" {
		select {
		case l.rest = <-l.out:
		case <-l.closed:
			return 0, io.EOF
		}
	}
	n := copy(p, l.rest)
	l.rest = l.rest[n:]
	return n, nil
}

func (l *Line) Write(p []byte) (int, error) {
	select {
	case <-l.closed:
		return 0, io.ErrClosedPipe
	default:
	}
	l.Say(l.answer(string(p)))
	return len(p), nil
}

// Close hangs up.
func (l *Line) Close() error {
	l.close()
	return nil
}

// A Step is one write that the host must make, and what the module then sends:
// Reply at once, and Late after Delay.
type Step struct {
	Want, Reply string
	Delay       time.Duration
	Late        string
}

// OK is the final result as it is on the wire.
const OK = "\r\nOK\r\n"

// Sync is the exchange with which an engine gets in step.
var Sync = []Step{{Want: "AT\r", Reply: OK}, {Want: "AT+CMEE?\r", Reply: Lines("+CMEE: 1", "OK")}}

// Lines frames each line as a module does.
func Lines(lines ...string) (wire string) {
	for _, line := range lines {
		wire += "\r\n" + line + "\r\n"
	}
	return wire
}

// Script returns a Line that fails the test unless the host makes exactly these writes.
func Script(t *testing.T, steps ...Step) *Line {
	var l *Line
	l = New(func(written string) string {
		if len(steps) == 0 {
			t.Errorf("the host wrote %q after the end of the script", written)
			return ""
		}
		step := steps[0]
		if steps = steps[1:]; written != step.Want {
			t.Errorf("the host wrote %q, want %q", written, step.Want)
		}
		if step.Late != "" {
			time.AfterFunc(step.Delay, func() { l.Say(step.Late) })
		}
		return step.Reply
	})
	t.Cleanup(func() {
		if len(steps) > 0 {
			t.Errorf("the host never wrote %q", steps[0].Want)
		}
	})
	return l
}
