// Package modem drives a cellular modem over a serial port.
package modem

import (
	"context"
	"errors"
	"net"
	"time"
)

const (
	maxTAU    = 31 * 320 * time.Hour
	maxActive = 31 * 6 * time.Minute
	minEDRX   = 5120 * time.Millisecond
	maxEDRX   = 2048 * minEDRX
)

var errNoDriver = errors.New("modem: the driver is not written yet")

// A Modem is one module and the goroutine that keeps it connected.
type Modem struct{ cfg Config }

// Open starts the driver. It fails only on a bad Config.
func Open(cfg Config) (*Modem, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	return &Modem{cfg: cfg.normal()}, nil
}

// Ready blocks until a data bearer is up.
func (m *Modem) Ready(context.Context) error { return errNoDriver }

// DialContext opens a TCP connection.
func (m *Modem) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return nil, errNoDriver
}

// Network names the operator and APN in use.
func (m *Modem) Network() string { return "/" + m.cfg.APN }

// Time returns the network's time.
func (m *Modem) Time(context.Context) (time.Time, error) { return time.Time{}, errNoDriver }

// Idle hints that no more data is expected.
func (m *Modem) Idle() {}

// Status returns what the driver last knew.
func (m *Modem) Status() Status {
	return Status{Stage: StagePort, Port: m.cfg.Port, Problem: errNoDriver.Error()}
}

// Refresh reads signal and registration now.
func (m *Modem) Refresh(context.Context) error { return errNoDriver }

// Command runs one AT command and returns its reply lines, without the final OK.
func (m *Modem) Command(context.Context, string) ([]string, error) { return nil, errNoDriver }

// Close stops the driver.
func (m *Modem) Close() error { return nil }

// Command runs one AT command on a port that no driver has open.
func Command(ctx context.Context, cfg Config, cmd string) ([]string, error) { return nil, errNoDriver }
