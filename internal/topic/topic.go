// Package topic checks, matches and compares MQTT 5 topic names and filters
// (MQTT 5.0, sections 1.5.4, 4.7 and 4.8.2).
package topic

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxBytes = 65535
	// maxSlashes is mosquitto's limit. It hangs up on a client that goes past it.
	maxSlashes  = 200
	sharePrefix = "$share/"
)

// CheckName reports why a message cannot be published on s, or nil if it can.
func CheckName(s string) error {
	if err := checkText(s); err != nil {
		return fmt.Errorf("topic %w", err)
	}
	if i := strings.IndexAny(s, "+#"); i >= 0 {
		return fmt.Errorf("topic %.80q holds the wildcard %q, which only a filter may: name one topic", s, s[i])
	}
	if Shared(s) {
		return fmt.Errorf("topic %.80q names a shared subscription: publish without $share/GROUP/", s)
	}
	return nil
}

// CheckFilter reports why s cannot be subscribed to, or nil if it can.
func CheckFilter(s string) error {
	if err := checkText(s); err != nil {
		return fmt.Errorf("filter %w", err)
	}
	if Shared(s) || s == "$share" {
		group, rest, _ := strings.Cut(strings.TrimPrefix(s, sharePrefix), "/")
		if group == "" || rest == "" {
			return fmt.Errorf("filter %.80q lacks a group or a filter: write $share/GROUP/FILTER", s)
		}
		if strings.ContainsAny(group, "+#") {
			return fmt.Errorf("filter %.80q has a wildcard in its group's name: write $share/GROUP/FILTER", s)
		}
	}
	for rest, more := s, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		if level != "+" && strings.Contains(level, "+") {
			return fmt.Errorf("filter %.80q has + inside a level: give it a level of its own, as in a/+/c", s)
		}
		if strings.Contains(level, "#") && (level != "#" || more) {
			return fmt.Errorf("filter %.80q has a misplaced #: make it the whole last level, as in a/b/#", s)
		}
	}
	return nil
}

// checkText applies the rules that names and filters share. Its errors read on from a noun.
func checkText(s string) error {
	switch {
	case s == "":
		return errors.New("is empty: give one such as sensors/room1")
	case len(s) > maxBytes:
		return fmt.Errorf("%.80q is %d bytes long: shorten it to %d or fewer", s, len(s), maxBytes)
	case !utf8.ValidString(s):
		return fmt.Errorf("%.80q is not valid UTF-8: convert it to UTF-8", s)
	case strings.Count(s, "/") > maxSlashes:
		return fmt.Errorf("%.80q has too many levels: use %d or fewer", s, maxSlashes+1)
	}
	for _, r := range s {
		if unicode.IsControl(r) {
			return fmt.Errorf("%.80q holds the control character %U, which brokers refuse: remove it", s, r)
		}
		if unicode.Is(unicode.Noncharacter_Code_Point, r) {
			return fmt.Errorf("%.80q holds the non-character %U, which brokers refuse: remove it", s, r)
		}
	}
	return nil
}

// Shared reports whether filter is a shared subscription, $share/GROUP/FILTER.
func Shared(filter string) bool { return strings.HasPrefix(filter, sharePrefix) }

// unshared returns the part of filter that selects topics.
func unshared(filter string) string {
	if rest, ok := strings.CutPrefix(filter, sharePrefix); ok {
		_, filter, _ = strings.Cut(rest, "/")
	}
	return filter
}

// Match reports whether a valid filter, shared or not, matches name. It does not allocate.
func Match(filter, name string) bool {
	filter = unshared(filter)
	if hides(filter, name) {
		return false
	}
	for {
		f, filterRest, filterMore := strings.Cut(filter, "/")
		n, nameRest, nameMore := strings.Cut(name, "/")
		switch {
		case f == "#":
			return true
		case f != "+" && f != n:
			return false
		case !nameMore:
			return !filterMore || filterRest == "#"
		case !filterMore:
			return false
		}
		filter, name = filterRest, nameRest
	}
}

// hides reports whether filter starts with a wildcard and s with $, which no wildcard matches.
func hides(filter, s string) bool {
	return strings.HasPrefix(s, "$") && (strings.HasPrefix(filter, "+") || strings.HasPrefix(filter, "#"))
}
