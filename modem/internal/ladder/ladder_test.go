package ladder

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"
)

func TestClimbsAtOnceAndStartsOverAfterRecovery(t *testing.T) {
	var l Ladder
	var got []Step
	for range 6 {
		step, _ := l.Next(Instant{}, Socket, PowerCycle)
		got = append(got, step)
	}
	if want := []Step{Socket, Bearer, Radio, Reset, PowerCycle, Socket}; !slices.Equal(got, want) {
		t.Errorf("took %v", got)
	}
	l.Recovered()
	if step, _ := l.Next(Instant{}, Socket, PowerCycle); step != Socket {
		t.Errorf("after recovery took %v", step)
	}
}

func TestUsedUpStepReturnsAfterAnHour(t *testing.T) {
	var l Ladder
	for i := range perHour[Reset] + 1 {
		if _, ok := l.Next(Instant{Uptime: time.Minute}, Reset, Reset); ok != (i < perHour[Reset]) {
			t.Fatalf("reset %d allowed: %v", i+1, ok)
		}
	}
	if _, ok := l.Next(Instant{Uptime: time.Hour}, Reset, Reset); ok {
		t.Error("allowed after 59 minutes")
	}
	if _, ok := l.Next(Instant{Uptime: time.Hour + time.Minute}, Reset, Reset); !ok {
		t.Error("refused after an hour")
	}
}

func TestLimitsHoldThroughRestartsAndReboots(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var l Ladder
	var now Instant
	var elapsed time.Duration
	taken := map[Step][]time.Duration{}
	for i := range 5000 {
		pause := time.Duration(random.IntN(120)) * time.Second
		elapsed, now.Uptime = elapsed+pause, now.Uptime+pause
		if random.IntN(10) == 0 {
			now = Instant{Boot: strconv.Itoa(i), Uptime: pause / 2}
		}
		saved, _ := json.Marshal(l)
		l = Ladder{}
		if err := json.Unmarshal(saved, &l); err != nil {
			t.Fatal(err)
		}
		lowest, highest := Step(random.IntN(5)), Step(random.IntN(5))
		step, ok := l.Next(now, lowest, highest)
		if !ok {
			continue
		}
		if step < lowest || step > highest {
			t.Fatalf("%v is not from %v to %v", step, lowest, highest)
		}
		if times := taken[step]; len(times) >= perHour[step] && elapsed-times[len(times)-perHour[step]] < time.Hour {
			t.Fatalf("more than %d of %v in an hour", perHour[step], step)
		}
		taken[step] = append(taken[step], elapsed)
	}
	if n := len(taken[PowerCycle]); n < int(elapsed.Hours()) {
		t.Errorf("only %d power cycles were allowed in %v", n, elapsed)
	}
}
