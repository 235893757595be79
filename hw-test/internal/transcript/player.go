package transcript

import (
	"bufio"
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"time"
)

// lull is how long the driver must be silent before a poll that it does not repeat is passed over.
const lull = 300 * time.Millisecond

// filler stands for every payload byte.
const filler = "x"

// An exchange is a command and all that the module said before the next one.
type exchange struct {
	command string
	prompt  int    // bytes to take after a prompt
	reply   string // up to the final result
	later   string
	// essential exchanges open, close or carry data. Each is played once, in order. The others
	// are polls and set-up, whose number depends on timing and on the driver's version.
	essential bool
}

var (
	final      = regexp.MustCompile(`^(OK|ERROR|SEND OK|SEND FAIL|\+CME ERROR:.*)$`)
	prompted   = regexp.MustCompile(`^AT\+(QISEND|CASEND|USOWR)=\d+,[1-9]`)
	opens      = regexp.MustCompile(`^AT\+(QIOPEN|CAOPEN|USOCR|USOCO)=`)
	carriesHex = regexp.MustCompile(`^\+(QIURC|QIRD): .*"$`)
)

func exchanges(events []Event) []exchange {
	list, ended := []exchange{{}}, true // the first holds what came before any command
	for _, e := range events {
		x := &list[len(list)-1]
		switch {
		case e.Kind == Sent && e.Text != "":
			list, ended = append(list, exchange{command: e.Text, essential: e.Payload || opens.MatchString(e.Text)}), false
		case e.Kind == Sent && prompted.MatchString(x.command):
			x.prompt, x.essential = e.Bytes, true
		case e.Kind == Received && ended:
			x.later += wire(e)
		case e.Kind == Received:
			x.reply += wire(e)
			x.essential = x.essential || e.Bytes > 0
			ended = final.MatchString(e.Text)
		}
	}
	return list
}

// wire frames a line as its module does. Masked credentials read back as none.
func wire(e Event) string {
	text := strings.Replace(e.Text, "***", `"","",0`, 1)
	switch payload := strings.Repeat(filler, e.Bytes); {
	case !e.Payload:
	case carriesHex.MatchString(text):
		text += strings.Repeat("78", e.Bytes) + `"`
	case strings.HasSuffix(text, `"`):
		text += payload + `"`
	case strings.HasSuffix(text, ","):
		text += payload
	case e.Bytes > 0:
		text += "\r\n" + payload
	}
	return "\r\n" + text + "\r\n"
}

func (x exchange) answers(command string) bool {
	if head, masked := strings.CutSuffix(x.command, "***"); masked || strings.HasSuffix(head, `,"`) {
		return strings.HasPrefix(command, head)
	}
	return command == x.command
}

// A player is the module's side of a transcript.
type player struct {
	port   *os.File
	input  *bufio.Reader
	script []exchange
	next   int
}

// play answers commands until the port is closed.
func (p *player) play() {
	for line := ""; ; {
		_ = p.port.SetReadDeadline(time.Now().Add(lull))
		part, err := p.input.ReadString('\r')
		line += part
		switch {
		case err == nil:
			_ = p.port.SetReadDeadline(time.Time{})
			if command := strings.TrimSpace(line); strings.HasPrefix(command, "AT") {
				p.answer(command)
			}
			line = ""
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return
		case p.next > 1:
			// The driver may be waiting for a URC that was recorded behind a poll.
			for i := p.next; i < len(p.script) && !p.script[i].essential; i++ {
				if p.script[i].later != "" {
					p.advance(i + 1)
					break
				}
			}
		}
	}
}

// advance passes over exchanges, but not over the URCs that came between them.
func (p *player) advance(to int) {
	for ; p.next < to; p.next++ {
		p.say(p.script[p.next].later)
	}
}

// answer plays the next exchange with this command, short of passing an essential one. Failing
// that it repeats the nearest reply that the command got.
func (p *player) answer(command string) {
	end := p.next
	for ; end < len(p.script); end++ {
		x := p.script[end]
		if x.answers(command) {
			p.advance(end)
			if x.prompt > 0 {
				p.say(map[bool]string{true: "\r\n@", false: "\r\n> "}[strings.HasPrefix(command, "AT+USOWR")])
				_, _ = io.CopyN(io.Discard, p.input, int64(x.prompt))
			}
			p.say(x.reply)
			p.advance(end + 1)
			return
		}
		if x.essential {
			break
		}
	}
	for distance := range len(p.script) {
		for _, i := range []int{p.next - 1 - distance, end + distance} {
			if i >= 0 && i < len(p.script) && p.script[i].answers(command) && !p.script[i].essential && p.script[i].reply != "" {
				p.say(p.script[i].reply)
				return
			}
		}
	}
	p.say("\r\nERROR\r\n")
}

// say ignores errors: a closed port ends play at its next read.
func (p *player) say(s string) { _, _ = p.port.WriteString(s) }
