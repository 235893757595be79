package gpp

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/edgegw/edgegw/modem/internal/at"
)

// The values of Registration.Stat.
const (
	NotSearching = 0
	Home         = 1
	Searching    = 2
	Denied       = 3
	NoCoverage   = 4
	Roaming      = 5
)

// A Registration is the content of a +CEREG line.
type Registration struct {
	Stat int
	// AcT is the access technology, or -1.
	AcT int
	// Cause is why the network refused, or 0.
	Cause Cause
	// TAU and Active are the granted PSM timers; TAU is 0 when PSM is not in use.
	TAU, Active time.Duration
}

// Registered reports whether data can flow.
func (r Registration) Registered() bool { return r.Stat == Home || r.Stat == Roaming }

// ParseRegistration reads a +CEREG or +CGREG line. A reply differs from a URC
// by the reporting mode in front, which makes its second field a bare number.
func ParseRegistration(line string) (r Registration, reply bool) {
	f := at.Split(line)
	// Some modules leave the quotes off the area code, which has four digits.
	if reply = f.Int(1) >= 0 && len(f[1]) <= 2; reply {
		f = f[1:]
	}
	// SARA-R4 puts a routing area code between the area and the cell.
	if len(f) >= 9 || len(f) > 3 && strings.HasPrefix(f[3], `"`) {
		f = slices.Delete(f, 2, 3)
	}
	r = Registration{Stat: f.Int(0), AcT: -1}
	if !r.Registered() {
		if f.Int(4) == 0 {
			r.Cause = Cause(max(0, f.Int(5)))
		}
		return r, reply
	}
	r.AcT = f.Int(3)
	if active, on := Active.Decode(f.Text(6)); on {
		if r.TAU, _ = TAU.Decode(f.Text(7)); r.TAU > 0 {
			r.Active = active
		}
	}
	return r, reply
}

// RAT names an access technology, or returns "". SARA-R410M reports LTE-M as 8.
func RAT(act int) string {
	return map[int]string{0: "gsm", 3: "gsm", 7: "lte-m", 8: "lte-m", 9: "nb-iot"}[act]
}

// A Cause is an EMM cause of TS 24.301 annex A.
type Cause int

// ESMFailure is how a network refuses the APN or its login during attach.
const ESMFailure Cause = 19

var causes = map[Cause]string{
	2: "the network does not know this SIM", 3: "the SIM failed authentication",
	5: "the module's IMEI is not accepted", 6: "the module is barred",
	7: "the subscription has no LTE data service", 8: "the subscription has no service",
	9: "the network lost the module's identity", 10: "the network detached the module",
	11: "the SIM may not use this network", 12: "the SIM may not use this area",
	13: "roaming is not allowed in this area", 14: "the SIM has no LTE data service on this network",
	15: "no suitable cell in this area", 17: "network failure",
	ESMFailure: "the APN or its login was refused", 22: "the network is congested",
}

func (c Cause) String() string {
	if c == 0 {
		return ""
	}
	if text, ok := causes[c]; ok {
		return fmt.Sprintf("%s (EMM cause %d)", text, int(c))
	}
	return fmt.Sprintf("EMM cause %d", int(c))
}

// Passing reports whether the module may well be accepted later with nothing changed.
func (c Cause) Passing() bool { return c == 9 || c == 10 || c == 15 || c == 17 || c == 22 }
