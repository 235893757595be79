// Package cli tests the edgegw binary as its users meet it: the commands, the
// socket, the signals and the examples of the manual.
package cli
