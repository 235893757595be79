package gpp

import (
	"testing"
	"time"

	"github.com/edgegw/edgegw/modem/internal/at"
)

func TestTimersOfTheManuals(t *testing.T) {
	for _, c := range []struct {
		timer Timer
		bits  string
		want  time.Duration
	}{
		{TAU, "10100010", 2 * time.Minute}, {TAU, "00000110", time.Hour}, {TAU, "00100001", time.Hour},
		{TAU, "00111000", 24 * time.Hour}, {TAU, "01000111", 70 * time.Hour}, {TAU, "11011111", 35_712_000 * time.Second},
		{Active, "00000101", 10 * time.Second}, {Active, "00011110", time.Minute}, {Active, "01011111", 11_160 * time.Second},
	} {
		if got, ok := c.timer.Decode(c.bits); !ok || got != c.want {
			t.Errorf("%s is %v, want %v", c.bits, got, c.want)
		}
	}
	for _, bits := range []string{"11100000", "", "101", "0000000x"} {
		if _, ok := TAU.Decode(bits); ok {
			t.Errorf("%q has a value", bits)
		}
	}
}

func TestTimerRoundsUpToTheNearestValue(t *testing.T) {
	for timer, limit := range map[Timer]time.Duration{TAU: MaxTAU, Active: MaxActive} {
		for d := time.Duration(0); d <= limit; d += d/50 + time.Second {
			want := limit
			for _, unit := range timer {
				for count := range int64(32) {
					if v := time.Duration(count) * unit; v >= d {
						want = min(want, v)
					}
				}
			}
			if got, ok := timer.Decode(timer.Encode(d)); !ok || got != want {
				t.Fatalf("%v became %v, want %v", d, got, want)
			}
		}
	}
}

func TestEDRXRoundsDownToACycleOfTheTechnology(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		ask   time.Duration
		nbiot bool
		bits  string
		cycle time.Duration
	}{
		{81920 * ms, true, "0101", 81920 * ms}, {70 * time.Second, true, "0011", 40960 * ms}, {70 * time.Second, false, "0100", 61440 * ms},
		{MinEDRX, true, "0010", 20480 * ms}, {MinEDRX, false, "0000", 5120 * ms},
		{MaxEDRX, true, "1111", 10485760 * ms}, {MaxEDRX, false, "1101", 2621440 * ms},
	} {
		if bits := EncodeEDRX(c.ask, c.nbiot); bits != c.bits || DecodeEDRX(bits, c.nbiot) != c.cycle {
			t.Errorf("%+v: got %s, %v", c, bits, DecodeEDRX(bits, c.nbiot))
		}
	}
	if got := DecodeEDRX("0110", true); got != 20480*ms {
		t.Errorf("an LTE-M value on NB-IoT is %v", got)
	}
}

func TestRegistrationForms(t *testing.T) {
	psm := Registration{Stat: Home, AcT: 7, Active: 10 * time.Second, TAU: 24 * time.Hour}
	for _, c := range []struct {
		line  string
		want  Registration
		reply bool
	}{
		{`+CEREG: 4`, Registration{Stat: NoCoverage, AcT: -1}, false},
		{`+CEREG: 2,2`, Registration{Stat: Searching, AcT: -1}, true},
		{`+CEREG: 5,"1A2B","12AB",9`, Registration{Stat: Roaming, AcT: 9}, false},
		{`+CEREG: 1,1234,5678,7`, Registration{Stat: Home, AcT: 7}, false},
		{`+CEREG: 5,3,,,,0,13`, Registration{Stat: Denied, AcT: -1, Cause: 13}, true},
		{`+CEREG: 3,,,,1,13`, Registration{Stat: Denied, AcT: -1}, false}, // a vendor's code
		{`+CEREG: 1,"1A2B","12AB",7,,,"00000101","00111000"`, psm, false},
		{`+CEREG: 4,1,"1A2B","8A","12AB",7,,,"00000101","00111000"`, psm, true},
		{`+CEREG: 1,"1A2B","12AB",7,,,"00000000","01100000"`, Registration{Stat: Home, AcT: 7}, false},
		{`+CEREG: 1,"1A2B","12AB",7,,,"11100000","00111000"`, Registration{Stat: Home, AcT: 7}, false},
	} {
		if got, reply := ParseRegistration(c.line); got != c.want || reply != c.reply {
			t.Errorf("%s: %+v, reply %v", c.line, got, reply)
		}
	}
}

func TestSignal(t *testing.T) {
	for _, c := range []struct {
		got   Signal
		dBm   int
		words string
	}{
		{CESQ(at.Split("99,99,255,255,25,61")), -80, "excellent"}, {CESQ(at.Split("99,99,255,255,255,255")), 0, "none"},
		{CSQ(at.Split("10,0")), -93, "fair"}, {CSQ(nil), 0, "none"}, {RSRP(-95), -95, "good"}, {RSRP(-125), -125, "poor"}, {RSRP(-1), 0, "none"},
	} {
		if c.got.DBm != c.dBm || c.got.Words() != c.words {
			t.Errorf("%+v is %s, want %d dBm, %s", c.got, c.got.Words(), c.dBm, c.words)
		}
	}
}

func TestClock(t *testing.T) {
	want := time.Date(2026, 10, 2, 23, 50, 20, 0, time.UTC)
	for line, utc := range map[string]bool{
		`+CCLK: "26/10/03,01:50:20+08"`: false, `+CCLK: 26/10/02,18:50:20-20`: false, `+CCLK: "26/10/03,05:35:20+23"`: false,
		`+CTZEU: "+8",1,"2026/10/02,23:50:20"`: true, `+QNTP: 0,"2026/10/02,23:50:20+32"`: true,
	} {
		if got := ParseClock(line, utc); !got.Equal(want) || !Plausible(got) {
			t.Errorf("%s is %v", line, got)
		}
	}
	for _, line := range []string{`"80/01/06,00:01:00+00"`, `"04/01/01,00:00:00+00"`, `"70/01/01,00:00:00"`, `"2080/01/06,00:00:00"`, `"26/13/45,00:00:00"`, `""`} {
		if got := ParseClock(line, false); Plausible(got) {
			t.Errorf("%s passes as %v", line, got)
		}
	}
}
