package notify

import (
	"context"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestWatchdogFollowsProgress(t *testing.T) {
	socket := &net.UnixAddr{Net: "unixgram", Name: filepath.Join(t.TempDir(), "n")}
	conn, err := net.ListenUnixgram(socket.Net, socket)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	t.Setenv("NOTIFY_SOCKET", socket.Name)
	t.Setenv("WATCHDOG_USEC", "1500000")
	t.Setenv("WATCHDOG_PID", "")
	expect := func(want string) {
		t.Helper()
		buf := make([]byte, 100)
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
		if n, err := conn.Read(buf); !strings.HasPrefix(string(buf[:n]), want) {
			t.Fatalf("got %q, %v; want %q", buf[:n], err, want)
		}
	}

	answers, missed := make(chan struct{}), make(chan struct{}, 100)
	probes := 0
	m := Ready(func(ctx context.Context) bool {
		if probes++; probes == 1 { // one says no at once, and the others say yes too late
			missed <- struct{}{}
			return false
		}
		select {
		case <-answers:
		case <-ctx.Done():
			missed <- struct{}{}
		}
		return true
	})
	defer m.Close()
	expect("READY=1")
	<-missed
	<-missed
	<-missed
	// A feed for any of those probes would come before this.
	m.Reload(func() { expect("RELOADING=1\nMONOTONIC_USEC=") })
	expect("READY=1")
	m.Stopping()
	m.Reload(func() {})
	expect("STOPPING=1")
	close(answers)
	expect("WATCHDOG=1")
}
