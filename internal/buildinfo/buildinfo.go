// Package buildinfo says which build of edgegw is running.
package buildinfo

import (
	"cmp"
	"regexp"
	"runtime/debug"
)

const module = "github.com/edgegw/edgegw"

// A release sets these with -ldflags "-X". Otherwise Go's own record is used.
var version, commit string

// Version is the release, or the module's version as Go recorded it.
func Version() string {
	info, ok := debug.ReadBuildInfo()
	if version != "" || !ok {
		return cmp.Or(version, "(devel)")
	}
	for _, m := range append(info.Deps, &info.Main) {
		if m.Path == module && m.Version != "" {
			return m.Version
		}
	}
	return "(devel)"
}

// Commit is the source's commit, or "unknown".
func Commit() string {
	if commit != "" {
		return commit
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Path == module {
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				return s.Value
			}
		}
	}
	// "go install MODULE@main" records the commit only within the version.
	if m := regexp.MustCompile(`\d{14}-([0-9a-f]{12})`).FindStringSubmatch(Version()); m != nil {
		return m[1]
	}
	return "unknown"
}
