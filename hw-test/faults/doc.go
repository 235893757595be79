// Package faults kills the real gateway, cuts its link and cuts its power, while QoS 2
// messages flow both ways between it and mosquitto. docs/guarantees.md has the results.
package faults
