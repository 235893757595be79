// Package localport tests the local MQTT port: packet by packet in simulated time,
// through power cuts and kills, and with mosquitto's and Eclipse Paho's clients.
package localport
