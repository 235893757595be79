// Package conformance tests package modem from outside, against every simulated module.
//
// Tests that must wait out a real timeout run only with -long.
package conformance
