// Package exechandler hands deliveries to a program.
package exechandler

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/edgegw/edgegw/internal/msgjson"
	"github.com/edgegw/edgegw/uplink"
)

const (
	// exitReject is EX_DATAERR of sysexits.h.
	exitReject = 65
	// stderrTail is how much of the end of stderr goes into a failure's reason.
	stderrTail = 1024
)

// Program is the handler of one subscription.
type Program struct {
	// Argv is run as it is: nothing of a message becomes an argument.
	Argv []string
	// Dir is the working directory.
	Dir string
	// Env is the whole environment, but for the delivery's own variables.
	Env []string
	// Batch gives the program JSON lines in place of one payload.
	Batch bool
	// MaxOutput is how much of stdout is kept for the reply.
	MaxOutput int
}

// Handle is an uplink.Handler.
func (p Program) Handle(ctx context.Context, d *uplink.Delivery) error {
	stdout, err := p.run(ctx, d)
	if err == nil {
		d.Reply(stdout)
	}
	return err
}

func (p Program) run(ctx context.Context, d *uplink.Delivery) ([]byte, error) {
	input := d.Payload
	if p.Batch {
		var lines bytes.Buffer
		for _, m := range d.Messages {
			if err := msgjson.NewEncoder(&lines).Encode(msgjson.From(m)); err != nil {
				return nil, err
			}
		}
		input = lines.Bytes()
	}
	redelivered := "0"
	if d.Redelivered {
		redelivered = "1"
	}
	stdout, stderr := &head{limit: p.MaxOutput}, &tail{limit: stderrTail}
	cmd := exec.CommandContext(ctx, p.Argv[0], p.Argv[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = p.Dir, bytes.NewReader(input), stdout, stderr
	if whole, err := memoryFile(input); err == nil {
		defer whole.Close()
		cmd.Stdin = whole
	} else if !errors.Is(err, errors.ErrUnsupported) { // Linux before 3.17 keeps the pipe
		return nil, fmt.Errorf("cannot prepare the input of %s: %w", p.Argv[0], err)
	}
	cmd.Env = append(slices.Clip(p.Env),
		"EDGEGW_TOPIC="+d.Topic,
		"EDGEGW_ID="+d.ID,
		"EDGEGW_TYPE="+d.ContentType,
		"EDGEGW_ATTEMPT="+strconv.Itoa(d.Attempt),
		"EDGEGW_REDELIVERED="+redelivered,
	)

	err := runGroup(cmd)
	state := cmd.ProcessState
	switch {
	case state == nil && errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("cannot run %s: %w; check its path, and that its #! line names an interpreter and does not end in CRLF", p.Argv[0], err)
	case state == nil:
		return nil, fmt.Errorf("cannot run %s: %w; it must be executable, and a script needs a #! line", p.Argv[0], err)
	case state.Success(): // the work is done, even if the timeout came just after
		return stdout.kept, nil
	case state.ExitCode() == exitReject:
		err = fmt.Errorf("%w by %s with %v", uplink.ErrReject, p.Argv[0], state)
	case ctx.Err() != nil:
		err = fmt.Errorf("%s timed out and was killed", p.Argv[0])
	default:
		err = fmt.Errorf("%s ended with %v", p.Argv[0], state)
	}
	if text := strings.TrimSpace(strings.ToValidUTF8(string(stderr.kept), "?")); text != "" {
		err = fmt.Errorf("%w: %s", err, text)
	}
	return nil, err
}

// memoryFile returns a file in RAM that holds data. A pipe would not do: a gateway that dies
// closes it before the program is killed, and the program acts on a payload that is cut short.
func memoryFile(data []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("payload", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), "payload")
	if _, err := f.WriteAt(data, 0); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// head keeps the start of what is written to it.
type head struct {
	limit int
	kept  []byte
}

func (h *head) Write(p []byte) (int, error) {
	h.kept = append(h.kept, p[:min(len(p), h.limit-len(h.kept))]...)
	return len(p), nil
}

// tail keeps the end of what is written to it.
type tail struct {
	limit int
	kept  []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p[max(len(p)-t.limit, 0):]...)
	t.kept = slices.Delete(t.kept, 0, max(len(t.kept)-t.limit, 0))
	return len(p), nil
}
