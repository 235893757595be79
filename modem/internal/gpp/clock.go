package gpp

import (
	"regexp"
	"strconv"
	"time"
)

var clock = regexp.MustCompile(`\b(\d\d(?:\d\d)?)(/\d\d/\d\d,\d\d:\d\d:\d\d)([+-]\d\d?)?`)

// ParseClock finds a time of the form yy/MM/dd,hh:mm:ss+zz in line, with a
// year of two digits or four and the zone, if any, in quarter hours. The digits
// are local time unless utc is set. It returns the zero Time if there is none.
func ParseClock(line string, utc bool) time.Time {
	m := clock.FindStringSubmatch(line)
	if m == nil {
		return time.Time{}
	}
	t, err := time.Parse("2006"[4-len(m[1]):]+"/01/02,15:04:05", m[1]+m[2])
	if err != nil {
		return time.Time{}
	}
	if quarters, _ := strconv.Atoi(m[3]); !utc {
		t = t.Add(-time.Duration(quarters) * 15 * time.Minute)
	}
	return t
}

// Plausible reports whether t can be the present. A clock that was never set
// starts in 1970, 1980, 2000 or 2004, and may read as 2070 or 2080.
func Plausible(t time.Time) bool { return t.Year() >= 2025 && t.Year() < 2069 }
