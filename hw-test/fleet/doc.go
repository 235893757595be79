// Package fleet tests remote config, health reports, metrics and the watchdog.
package fleet
