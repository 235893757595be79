package modem

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/edgegw/edgegw/modem/internal/attest"
)

const (
	day      = 24 * time.Hour
	radioOff = "AT+CFUN=0"
	reset    = "AT+CFUN=1,1"
)

func TestIdleDriverSendsUnderACommandAMinuteAndSavesNothing(t *testing.T) {
	inBox(t, func(b *box) {
		b.start()
		if _, err := b.dial(); err != nil {
			b.Fatal(err)
		}
		want(b, b.Network(), "00101/")
		b.forget()
		b.pass(day)
		if n := b.busiestHour("AT"); n == 0 || n > 60 || b.saves > 0 {
			b.Errorf("%d commands in an hour, %d saves", n, b.saves)
		}
	})
}

func TestSleepingModuleIsLeftAloneUntilNeeded(t *testing.T) {
	inBox(t, func(b *box) {
		b.cfg.PSM, b.cfg.WakeCommand = &PSM{TAU: time.Hour, Active: 10 * time.Second}, []string{"wake"}
		b.start()
		c, _ := b.dial()
		b.locked(func() { b.silent = true })
		b.say("PSM POWER DOWN")
		b.forget()
		b.pass(time.Hour)
		b.say("RDY") // its own report to the network
		b.Idle()
		want(b, b.Refresh(b.Context()), nil)
		b.pass(day)
		want(b, b.count(""), 0)
		want(b, b.Status().Stage, StageAsleep)

		if _, err := drain(c); !errors.Is(err, os.ErrDeadlineExceeded) {
			b.Errorf("the reader was told %v, and would redial", err)
		}
		if _, err := c.Write([]byte("x")); !errors.Is(err, errAsleep) {
			b.Errorf("a write gave %v", err)
		}
		_, err := b.dial()
		want(b, err, nil)
		want(b, b.count("wake"), 1)
		want(b, b.Status().Recoveries, 0)
	})
}

func TestUnannouncedSleepIsNoFault(t *testing.T) {
	inBox(t, func(b *box) {
		b.cfg.PSM, b.cfg.WakeCommand = &PSM{TAU: time.Hour}, []string{"wake"}
		b.start()
		b.ready()
		b.locked(func() { b.silent = true })
		b.pass(day)
		want(b, b.Status().Stage, StageAsleep)
		_, err := b.Command(b.Context(), "ATI")
		want(b, err, nil)
		want(b, b.count("wake"), 1)
		want(b, b.Status().Recoveries, 0)
	})
}

func TestOnlyTheModulesOwnLossesAreLinkDown(t *testing.T) {
	for urc, down := range map[string]bool{"RDY": true, `+QIURC: "pdpdeact",1`: true, "+CEREG: 3": true, "PSM POWER DOWN": true, `+QIURC: "closed",0`: false} {
		inBox(t, func(b *box) {
			b.start()
			c, _ := b.dial()
			b.answer("AT+CEREG?", "+CEREG: 5,3", "OK")
			b.say(urc)
			_, err := c.Write([]byte("x"))
			var link interface{ LinkDown() bool }
			if err == nil || (errors.As(err, &link) && link.LinkDown()) != down {
				b.Errorf("after %s: %v", urc, err)
			}
		})
	}
}

func TestWakePinIsLeftAloneDuringARestart(t *testing.T) {
	inBox(t, func(b *box) {
		b.cfg.WakeCommand = []string{"wake"}
		b.start()
		b.ready()
		b.locked(func() { b.silent = true })
		b.say("POWERED DOWN")
		b.pass(6 * time.Second)
		b.locked(func() { b.silent = false })
		b.ready()
		want(b, b.count("wake")+b.Status().Recoveries, 0)
	})
}

func TestSearchingModuleIsLeftAlone(t *testing.T) {
	inBox(t, func(b *box) {
		b.answer("AT+CEREG?", "+CEREG: 5,2", "OK")
		b.start()
		b.pass(time.Hour)
		b.forget()
		b.pass(3 * day)
		b.problem(StageRegistration, "searching", true)
		want(b, b.Status().Recoveries, 0)
		if n := b.busiestHour("AT"); n > 60 {
			b.Errorf("%d commands in an hour", n)
		}
		b.answer("AT+CEREG?", "+CEREG: 5,5", "OK")
		b.say("+CEREG: 5")
		want(b, b.Status().Stage, StageReady)
	})
}

func TestDenialIsExplainedAndRetriedHourlyAtMost(t *testing.T) {
	inBox(t, func(b *box) {
		b.answer("AT+CEREG?", "+CEREG: 5,3,,,,0,11", "OK")
		b.start()
		b.pass(time.Minute)
		b.problem(StageRegistration, "may not use this network", false)
		b.pass(3 * day)
		want(b, b.busiestHour(reset), 1)
		want(b, b.count("cycle"), 0)
	})
}

func TestWrongAPNStaysWithinCarrierLimits(t *testing.T) {
	inBox(t, func(b *box) {
		b.cfg.APN = "wrong"
		b.answer("AT+QIACT?", "OK")
		b.answer("AT+QIACT=", "ERROR")
		b.start()
		b.pass(10 * time.Second)
		b.problem(StageBearer, `APN "wrong"`, false)
		b.pass(day)
		if n := b.busiestHour("AT+QIACT="); n > 30 {
			b.Errorf("%d activations in an hour", n)
		}
		b.forget()
		b.pass(day)
		if n := b.count(reset) + b.count("cycle"); n > 4 {
			b.Errorf("%d restarts on the second day", n)
		}
	})
}

func TestSilentModuleIsResetAndThenPowerCycled(t *testing.T) {
	inBox(t, func(b *box) {
		var log bytes.Buffer
		b.cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
		b.start()
		c, _ := b.dial()
		b.locked(func() { b.silent = true })
		b.pass(10 * time.Minute)
		if _, err := drain(c); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			b.Errorf("the connection gave %v", err)
		}
		if resets, cycles := b.times(reset), b.times("cycle"); len(cycles) == 0 || !resets[0].Before(cycles[0]) {
			b.Fatalf("resets at %v, power cycles at %v", resets, cycles)
		}
		b.pass(day)
		b.problem(StageModem, "no answer", false)
		want(b, b.busiestHour("cycle"), 2)
		b.locked(func() { b.silent = false })
		b.ready()
		b.Close()
		want(b, strings.Count(log.String(), "no answer from the modem"), 1)
	})
}

func TestMissingPortIsWaitedFor(t *testing.T) {
	inBox(t, func(b *box) {
		b.unplugged = true
		b.start()
		ctx, cancel := context.WithTimeout(b.Context(), time.Hour)
		defer cancel()
		if err := b.Ready(ctx); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "does not exist; check") {
			b.Errorf("Ready gave %v", err)
		}
		if _, err := b.Command(b.Context(), "AT"); err == nil || !strings.Contains(err.Error(), "does not exist") {
			b.Errorf("Command gave %v", err)
		}
		want(b, b.busiestHour("cycle"), 2)
		b.locked(func() { b.unplugged = false })
		b.ready()
	})
}

func TestFailingOpensClimbTheLadderWithinLimitsAcrossReboots(t *testing.T) {
	inBox(t, func(b *box) {
		b.opens("554")
		b.start()
		for range 5 {
			_, _ = b.dial()
		}
		b.ready()
		for _, step := range []string{"AT+QIDEACT", radioOff, reset, "cycle"} {
			want(b, b.count(step), 1)
		}
		for range 100 {
			b.Close()
			b.boot = time.Now()
			b.start()
			for range 6 {
				_, _ = b.dial()
				b.pass(30 * time.Second)
			}
		}
		want(b, b.busiestHour(reset), 3)
		want(b, b.busiestHour("cycle"), 2)
		if n := b.count("cycle"); n < 4 {
			b.Errorf("only %d power cycles in five hours", n)
		}
	})
}

func TestBrokerThatIsDownForAWeekResetsNothing(t *testing.T) {
	for _, code := range []string{"565", "566", "569", "none"} {
		inBox(t, func(b *box) {
			if b.opens(code); code == "none" {
				b.answer("AT+QIOPEN", "OK")
			}
			b.start()
			for range 7 * 48 {
				_, err := b.dial()
				_, dns := errors.AsType[*net.DNSError](err)
				want(b, err != nil && dns == (code == "565"), true)
				b.pass(30 * time.Minute)
			}
			want(b, b.count(reset)+b.count("cycle"), 0)
			if n := b.count(radioOff); n == 0 || n > 3*7 {
				b.Errorf("the radio was restarted %d times", n)
			}
		})
	}
}

func TestCancelledDialsAreNoFault(t *testing.T) {
	inBox(t, func(b *box) {
		b.answer("AT+QIOPEN", "OK")
		b.start()
		for range 20 {
			ctx, cancel := context.WithTimeout(b.Context(), time.Second)
			_, err := b.DialContext(ctx, "tcp", "broker.example:1883")
			cancel()
			want(b, errors.Is(err, context.DeadlineExceeded), true)
		}
		want(b, b.Status().Recoveries, 0)
	})
}

func TestIdleReleasesTheRadioOnlyOnceAllIsAcknowledged(t *testing.T) {
	inBox(t, func(b *box) {
		b.answer("AT+QISEND=0,0", "+QISEND: 9,4,5", "OK")
		b.start()
		c, _ := b.dial()
		n, _ := c.Unacked(b.Context())
		want(b, n, 5)
		b.Idle()
		b.pass(3 * time.Second)
		want(b, b.count("AT+CNMPSD"), 0)
		b.answer("AT+QISEND=0,0", "+QISEND: 9,9,0", "OK")
		b.pass(3 * time.Second)
		b.Idle()
		b.pass(time.Minute)
		want(b, b.count("AT+CNMPSD"), 1)
	})
}

func TestTimeComesFromTheNetworkOrElseFromNTP(t *testing.T) {
	inBox(t, func(b *box) {
		b.answer("AT+CCLK?", `+CCLK: "80/01/06,00:01:00+00"`, "OK")
		b.answer("AT+QNTP", "OK", `+QNTP: 0,"2027/01/02,03:04:05+08"`)
		b.start()
		if _, err := b.Time(b.Context()); err == nil || !strings.Contains(err.Error(), "time.ntp") {
			b.Errorf("an unset clock gave %v", err)
		}
		b.cfg.NTP = "ntp.example"
		b.start()
		got, _ := b.Time(b.Context())
		want(b, got, time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC))
		b.answer("AT+QLTS=1", `+QLTS: "2028/01/02,03:04:05+08,0"`, "OK")
		got, _ = b.Time(b.Context())
		want(b, got, time.Date(2028, 1, 2, 3, 4, 5, 0, time.UTC))
		want(b, b.count("AT+QNTP"), 1)
	})
}

func TestSmallWritesShareACommandAndStayWhole(t *testing.T) {
	message := strings.Repeat("m", 400)
	send := func(n int) []step {
		return []step{
			{Want: "AT+QISEND=0," + map[int]string{3: "1200", 2: "800"}[n] + "\r", Reply: "\r\n> "},
			{Want: strings.Repeat(message, n), Reply: attest.Lines("SEND OK")},
		}
	}
	replay(t, "BG95", append(send(3), send(2)...), func(r replayer) {
		c := r.existing(0)
		for range 5 {
			_, _ = c.Write([]byte(message))
		}
		r.settle()
	})
}
