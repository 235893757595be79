// Package record is the stored form of what package keepalive has learned.
package record

import "time"

//go:generate go tool -modfile=../../../internal/tools/msgp.mod msgp -unexported -io=false -tests=false
//msgp:limit arrays:8 maps:32

// Version changes when a field changes its meaning. A field can be added without it.
const Version = 1

// Record holds silences as the NAT sees them.
type Record struct {
	Version int             `msg:"v"`
	Good    time.Duration   `msg:"good"`
	Misses  []time.Duration `msg:"misses"`
	WakeUp  time.Duration   `msg:"wake_up"`
}
