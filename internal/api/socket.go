package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxSocketPath is the size of sun_path, less its final zero.
const maxSocketPath = 107

// viaShortPath calls use with a name for path that fits a socket address.
func viaShortPath(path string, use func(name string) error) error {
	if len(path) <= maxSocketPath {
		return use(path)
	}
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	name := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	if len(name) > maxSocketPath {
		return fmt.Errorf("the name is too long for a socket, whose path has at most %d bytes", maxSocketPath)
	}
	return use(name)
}

func dial(ctx context.Context, path string) (conn *net.UnixConn, err error) {
	err = viaShortPath(path, func(name string) error {
		conn, err = new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Name: name, Net: "unix"})
		return err
	})
	return conn, err
}

// Answers reports whether something listens on the socket.
func Answers(ctx context.Context, path string) bool {
	conn, err := dial(ctx, path)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// listener admits a bounded number of connections, and learns whose each is.
type listener struct {
	*net.UnixListener
	path  string
	slots chan struct{}
}

// listen makes a socket that only this user and group can open, in place of one
// that a killed gateway left.
func listen(path string) (*listener, error) {
	ctx := context.Background()
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, errors.New("a file that is not a socket is in the way; move it, or choose another path")
		}
		if Answers(ctx, path) {
			return nil, errors.New("another gateway listens there; stop it, or give this one its own socket")
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	// Linux gives the file the mode that the socket had before bind, so there
	// is no moment at which it is open to others, whatever the umask.
	closed := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = unix.Fchmod(int(fd), 0o600) })
	}}
	l := &listener{path: path, slots: make(chan struct{}, maxConnections)}
	err := viaShortPath(path, func(name string) error {
		inner, err := closed.Listen(ctx, "unix", name)
		l.UnixListener, _ = inner.(*net.UnixListener)
		return err
	})
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false) // the short name has gone by then
	if err := os.Chmod(path, 0o660); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *listener) Close() error {
	_ = os.Remove(l.path)
	return l.UnixListener.Close()
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		c, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		select {
		case l.slots <- struct{}{}:
			return &peer{UnixConn: c, release: sync.OnceFunc(func() { <-l.slots })}, nil
		default:
			body := fmt.Sprintf(`{"error":"the gateway has %d connections open, which is its limit; close some and try again"}`+"\n", maxConnections)
			_ = c.SetDeadline(time.Now().Add(time.Second))
			_, _ = fmt.Fprintf(c, "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
			_ = c.Close()
		}
	}
}

// peer is a connection that holds one of the listener's slots.
type peer struct {
	*net.UnixConn
	release func()
}

func (p *peer) Close() error {
	defer p.release()
	return p.UnixConn.Close()
}

// uid returns the user that connected, as the kernel knows it.
func (p *peer) uid() (uint32, error) {
	raw, err := p.SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *unix.Ucred
	if cerr := raw.Control(func(fd uintptr) { cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); cerr != nil {
		return 0, cerr
	}
	if err != nil {
		return 0, err
	}
	return cred.Uid, nil
}
