// Package install tests what a user installs: the ready configs always, and with
// -install the packages, the ARM binaries and "go install".
package install
