package topic

import (
	"slices"
	"strings"
)

// Covers reports whether a matches every name that b matches. Both must be valid filters.
func Covers(a, b string) bool {
	a, b = unshared(a), unshared(b)
	if hides(a, b) {
		return false
	}
	b = spellOut(b)
	for {
		x, aRest, aMore := strings.Cut(a, "/")
		y, bRest, bMore := strings.Cut(b, "/")
		switch {
		case x == "#":
			return true
		case y == "#", x != "+" && x != y:
			return false
		case !bMore:
			return !aMore || aRest == "#"
		case !aMore:
			return false
		}
		a, b = aRest, bRest
	}
}

// spellOut rewrites the two filters that have no parent level to match, since no name is empty.
func spellOut(filter string) string {
	if filter == "#" || filter == "/#" {
		return strings.TrimSuffix(filter, "#") + "+/#"
	}
	return filter
}

// Overlap reports whether some name matches both a and b, which must be valid filters.
func Overlap(a, b string) bool {
	a, b = unshared(a), unshared(b)
	if hides(a, b) || hides(b, a) {
		return false
	}
	if a == "+" && strings.HasPrefix(b, "/") || b == "+" && strings.HasPrefix(a, "/") {
		return false // at most the empty name, which does not exist
	}
	for {
		x, aRest, aMore := strings.Cut(a, "/")
		y, bRest, bMore := strings.Cut(b, "/")
		switch {
		case x == "#" || y == "#":
			return true
		case x != y && x != "+" && y != "+":
			return false
		case !aMore:
			return !bMore || bRest == "#"
		case !bMore:
			return aRest == "#"
		}
		a, b = aRest, bRest
	}
}

// Cover returns sorted filters that match every name that the given valid ones match, and of
// which no two overlap, so that a broker sends each message once. Filters that overlap are
// replaced by the narrowest one that covers them. Shared subscriptions are passed through.
func Cover(filters []string) []string {
	var plain, shared []string
	for _, f := range filters {
		if Shared(f) {
			shared = append(shared, f)
			continue
		}
		for {
			i := slices.IndexFunc(plain, func(p string) bool { return Overlap(p, f) })
			if i < 0 {
				break
			}
			f = join(plain[i], f)
			plain = slices.Delete(plain, i, i+1)
		}
		plain = append(plain, f)
	}
	all := slices.Concat(plain, shared)
	slices.Sort(all)
	return slices.Compact(all)
}

// join returns the narrowest filter that covers two that overlap.
func join(a, b string) string {
	// Of the two spellings of one set, such as # and +/#, the order of the input must not pick.
	a, b = min(a, b), max(a, b)
	if Covers(a, b) {
		return a
	}
	if Covers(b, a) {
		return b
	}
	as, bs := strings.Split(spellOut(a), "/"), strings.Split(spellOut(b), "/")
	var levels []string
	for i := range max(len(as), len(bs)) {
		switch {
		case i == len(as) || i == len(bs) || as[i] == "#" || bs[i] == "#":
			return strings.Join(append(levels, "#"), "/")
		case as[i] == bs[i]:
			levels = append(levels, as[i])
		default:
			levels = append(levels, "+")
		}
	}
	return strings.Join(levels, "/")
}
