package gpp

import "github.com/edgegw/edgegw/modem/internal/at"

// A Signal is a received power. The zero value is no signal.
type Signal struct {
	DBm int
	// RSSI marks the power of the whole channel, which reads higher than RSRP.
	RSSI bool
}

// RSRP returns the Signal for a reading in dBm, or none if LTE cannot give that reading.
func RSRP(dBm int) Signal {
	if dBm < -156 || dBm > -30 {
		return Signal{}
	}
	return Signal{DBm: dBm}
}

// CSQ reads a +CSQ reply, in which 99 means unknown.
func CSQ(f at.Fields) Signal {
	if n := f.Int(0); n >= 0 && n <= 31 {
		return Signal{DBm: -113 + 2*n, RSSI: true}
	}
	return Signal{}
}

// CESQ reads a +CESQ reply, in which 255 means unknown.
func CESQ(f at.Fields) Signal {
	if n := f.Int(5); n >= 0 && n <= 97 {
		return RSRP(-141 + n)
	}
	return Signal{}
}

// Words grades the signal for someone who is aiming an antenna.
func (s Signal) Words() string {
	level := s.DBm
	if s.RSSI {
		level -= 15
	}
	switch {
	case s.DBm == 0:
		return "none"
	case level >= -85:
		return "excellent"
	case level >= -100:
		return "good"
	case level >= -115:
		return "fair"
	}
	return "poor"
}
