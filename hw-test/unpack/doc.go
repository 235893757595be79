// Package unpack tests "edgegw unpack" as a process, beside mosquitto and beside
// a broker that misbehaves.
package unpack
