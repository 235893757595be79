package uplink

import (
	"time"

	"github.com/edgegw/edgegw/internal/budget"
	"github.com/edgegw/edgegw/session"
)

// Stage is a step on the way to the broker.
type Stage string

// The stages, in order.
const (
	// StageWaiting is the time between attempts or windows.
	StageWaiting Stage = "waiting"
	StageLink    Stage = "link"
	// StageHandlers is the wait for running handlers before a dial.
	StageHandlers  Stage = "handlers"
	StageDNS       Stage = "dns"
	StageTCP       Stage = "tcp"
	StageClock     Stage = "clock"
	StageTLS       Stage = "tls"
	StageLogin     Stage = "login"
	StageConnected Stage = "connected"
)

// Status is the state of a Client.
type Status struct {
	Connected bool   `json:"connected"`
	Stage     Stage  `json:"stage"`
	ClientID  string `json:"client_id"`
	Broker    string `json:"broker"`
	// Attempts and Connections count since Open.
	Attempts    int `json:"attempts"`
	Connections int `json:"connections"`
	// RetrySeconds is what is left of the backoff.
	RetrySeconds float64 `json:"retry_seconds,omitempty"`
	// WindowSeconds is the time to the schedule's next window.
	WindowSeconds float64 `json:"window_seconds,omitempty"`
	// LastError is why the last attempt failed or connection ended.
	LastError   *Problem        `json:"last_error,omitempty"`
	Time        time.Time       `json:"time"`
	TimeTrusted bool            `json:"time_trusted"`
	Keepalive   KeepaliveStatus `json:"keepalive"`
	Usage       Usage           `json:"usage"`
	session.Status
}

// Problem is a failure, and what to do about it.
type Problem struct {
	Stage  Stage     `json:"stage"`
	Cause  string    `json:"cause"`
	Remedy string    `json:"remedy,omitempty"`
	Time   time.Time `json:"time"`
	// Attempt is the value of Status.Attempts that it belongs to.
	Attempt int `json:"attempt"`
}

// KeepaliveStatus is what has been learned of the present network.
type KeepaliveStatus struct {
	// IntervalSeconds is 0 when pings are off.
	IntervalSeconds float64 `json:"interval_seconds"`
	Settled         bool    `json:"settled"`
}

// Usage is the estimate of what the carrier bills: both directions, with IP
// headers, handshakes and failed dials.
type Usage = budget.Report
