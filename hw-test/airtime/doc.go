// Package airtime measures the bytes that the real gateway spends over TLS against mosquitto,
// and tries its keepalive on the kernel's NAT. docs/airtime.md has the results.
package airtime
