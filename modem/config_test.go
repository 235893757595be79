package modem

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestValidateNamesEveryKeyAtFaultAndNoSecret(t *testing.T) {
	err := Config{
		Baud: 11, Model: "bg100", RAT: "5g", APN: `a"b`, Username: "a\nb", Password: `hunter2\`, Operator: "262", NTP: "a\rb",
		PIN: "hunter2", Bands: []int{0}, Init: []string{"+CSQ"}, PSM: &PSM{Active: 4 * time.Hour}, EDRX: time.Second,
		WakeCommand: []string{""}, PowerCycleCommand: []string{""},
	}.Validate()
	var keys []string
	for _, fault := range err.(interface{ Unwrap() []error }).Unwrap() {
		e, _ := errors.AsType[*ConfigError](fault)
		keys = append(keys, e.Key)
	}
	want(t, strings.Join(slices.Compact(keys), " "),
		"port baud model rat apn username password operator ntp pin bands init psm.tau psm.active edrx wake_command power_cycle_command")
	want(t, strings.Contains(err.Error(), "hunter2"), false)
}

func TestOtherSpellingsAreAccepted(t *testing.T) {
	c := Config{Port: "p", Model: "BG9X", RAT: "NB-IoT", Bands: []int{20, 8, 20}, Operator: "F SFR", Password: "a b,c;d", Init: []string{" at+csq\r\n"}}
	want(t, c.Validate(), nil)
	want(t, c.normal().RAT+" "+c.normal().bandList(), "nb-iot 8,20")
}

func TestPINNeedsAState(t *testing.T) {
	if _, err := Open(Config{Port: "p", PIN: "1234"}); !errors.As(err, new(*ConfigError)) {
		t.Errorf("got %v", err)
	}
}

func TestCommandsThatCouldWedgeTheDriverAreRefused(t *testing.T) {
	for cmd, allowed := range map[string]bool{
		"AT": true, "ati": true, "AT+COPS=?": true, "AT+QISEND=0,0": true, "AT+CMUX=?": true, "AT+CASEND=0": true, "AT&V": true,
		"": false, "AT\rAT": false, "ATD*99#": false, "ATO": false, "AT+CMUX=0": false, "AT+CSQ; +cgdata": false, "ATV0": false, "ATQ1": false,
		"AT+QISEND=0,5": false, "AT+QISEND=0": false, "AT+QIRD=0": false, "AT+USORD=1,10": false,
	} {
		if _, err := userCommand(cmd); (err == nil) != allowed {
			t.Errorf("%q: %v", cmd, err)
		}
	}
}

func TestHostNameCannotCarryACommand(t *testing.T) {
	for _, address := range []string{`a",1;+CFUN=0:1`, "a\rAT:1", ":1883", "a:0", "a:mqtt", "a"} {
		if _, err := parseEndpoint("tcp", address); err == nil {
			t.Errorf("%q was accepted", address)
		}
	}
}

func TestStateFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "modem.json")
	state := StateFile(path)
	data, err := state.Load()
	want(t, len(data) == 0 && err == nil, true)
	want(t, errors.Join(state.Save([]byte("first")), state.Save([]byte("2"))), nil)
	data, _ = state.Load()
	want(t, string(data), "2")
	info, _ := os.Stat(path)
	want(t, info.Mode(), 0o600)
}

func TestInitCannotBurnPINTriesOrLoop(t *testing.T) {
	for cmd, allowed := range map[string]bool{
		"AT+CPIN?": true, `AT+CLCK="SC",2`: true, "AT+CFUN=1": true, "AT+CFUN=0": true, "ATE0": true, "AT+UMNOPROF=100": true,
		`at+cpin = "1234"`: false, `AT+CLCK="SC",0,"1234"`: false, "AT+CSQ;+CFUN=1,1": false, "AT+CFUN=15": false,
		"AT+QRST=1": false, "AT+CREBOOT": false, "AT+QPOWD": false, "ATE1": false, "ATZ": false, "AT&F0": false,
	} {
		if err := (Config{Port: "p", Init: []string{cmd}}).Validate(); (err == nil) != allowed || err != nil && strings.Contains(err.Error(), "1234") {
			t.Errorf("%q: %v", cmd, err)
		}
	}
}
