// Package endtoend tests the gateway's main job with every part in place: the binary, a
// simulated modem on a pty, TLS and mosquitto.
package endtoend
