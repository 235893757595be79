// Package gpp reads and writes the values of the standard commands in 3GPP TS 27.007.
package gpp

import (
	"fmt"
	"strconv"
	"time"
)

// A Timer is the table of units of a one-byte timer: three bits of unit, five
// of count (TS 24.008 10.5.7.3 and 10.5.7.4a). A unit of 0 is not in use.
type Timer [8]time.Duration

var (
	// TAU is T3412 extended, the period of tracking area updates.
	TAU = Timer{10 * time.Minute, time.Hour, 10 * time.Hour, 2 * time.Second, 30 * time.Second, time.Minute, 320 * time.Hour}
	// Active is T3324, for which the module stays reachable before it sleeps.
	Active = Timer{2 * time.Second, time.Minute, 6 * time.Minute}
)

// The limits of what can be asked for.
const (
	MaxTAU    = 31 * 320 * time.Hour
	MaxActive = 31 * 6 * time.Minute
	MinEDRX   = 5120 * time.Millisecond
	MaxEDRX   = 2048 * MinEDRX
)

// Encode returns the bits of the shortest value that is at least d, which must be within the limit.
func (t Timer) Encode(d time.Duration) string {
	var bits string
	var best time.Duration
	for i, unit := range t {
		if unit == 0 {
			continue
		}
		if count := (d + unit - 1) / unit; count <= 31 {
			if value := time.Duration(int64(count) * int64(unit)); bits == "" || value < best {
				bits, best = fmt.Sprintf("%03b%05b", i, int64(count)), value
			}
		}
	}
	return bits
}

// Decode returns the value of eight bits, and false if they are malformed or mean "off".
func (t Timer) Decode(bits string) (time.Duration, bool) {
	n, err := strconv.ParseUint(bits, 2, 8)
	if err != nil || len(bits) != 8 || t[n>>5] == 0 {
		return 0, false
	}
	return time.Duration(n&31) * t[n>>5], true
}

// edrxCycles holds each eDRX value's cycle in units of 5.12 s (TS 24.008 10.5.5.32).
var edrxCycles = [16]int{1, 2, 4, 8, 12, 16, 20, 24, 28, 32, 64, 128, 256, 512, 1024, 2048}

func edrxExists(value int, nbiot bool) bool {
	if nbiot {
		return value == 2 || value == 3 || value == 5 || value >= 9
	}
	return value <= 13
}

// EncodeEDRX returns the bits of the longest cycle up to d, or of the shortest there is.
func EncodeEDRX(d time.Duration, nbiot bool) string {
	best := -1
	for value, cycle := range edrxCycles {
		if edrxExists(value, nbiot) && (best < 0 || time.Duration(cycle)*MinEDRX <= d) {
			best = value
		}
	}
	return fmt.Sprintf("%04b", best)
}

// DecodeEDRX returns the cycle that four bits stand for, or 0.
func DecodeEDRX(bits string, nbiot bool) time.Duration {
	n, err := strconv.ParseUint(bits, 2, 4)
	switch {
	case err != nil || nbiot && n < 2:
		return 0
	case edrxExists(int(n), nbiot):
	case nbiot:
		n = 2
	default:
		n = 13
	}
	return time.Duration(edrxCycles[n]) * MinEDRX
}
