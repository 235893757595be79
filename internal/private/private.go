// Package private keeps a method of a public package out of the public API.
package private

// Key is an argument that no package outside this module can write down.
type Key struct{ _ struct{} }
