// Command bench runs edgegw, stock autopaho with its durable file store and queue, and a
// mosquitto bridge that saves on every change, on the same work against one mosquitto
// over TLS, and prints a table. It needs mosquitto, its clients, strace, e2fsprogs and root.
//
//	sudo go run ./hw-test/bench
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/edgegw/edgegw/hw-test/internal/rig"
)

var (
	parts   = flag.String("parts", "rates,slow,writes,idle,growth,binary", "what to measure")
	only    = flag.String("only", "", "measure one contender: edgegw, autopaho or bridge")
	span    = flag.Duration("span", 3*time.Second, "how long a rate is measured")
	runs    = flag.Int("runs", 3, "runs of each rate, of which the median is shown")
	idleFor = flag.Duration("idle", 30*time.Second, "how long idleness is watched")
	largest = flag.Int("queued", 1_000_000, "the largest backlog")
	window  = flag.Int("window", 20, "the broker's Receive Maximum; 20 is mosquitto's default")
)

func main() {
	log.SetFlags(0)
	if role := os.Getenv(roleVariable); role != "" {
		log.Fatal(play(role, os.Args[1:]))
	}
	flag.Parse()
	if err := rig.Run(measure); err != nil {
		log.Fatal(err)
	}
}

func measure(t rig.T) {
	b := newBench(t)
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer out.Flush()
	fmt.Fprintln(out, "\tedgegw\tautopaho\tratio\tbridge\tratio")
	// A ratio above 1 is in edgegw's favour.
	compare := func(name string, moreIsBetter bool, f func(*bench, contender) float64) {
		log.Print(name, " ...")
		row, ours := name, 0.0
		for _, c := range contenders {
			if *only != "" && *only != c.name {
				if row += "\t-"; c.name != "edgegw" {
					row += "\t-"
				}
				continue
			}
			value := f(b, c)
			if row += "\t" + figure(value); c.name == "edgegw" {
				ours = value
			} else if moreIsBetter {
				row += "\t" + figure(ours/value)
			} else {
				row += "\t" + figure(value/ours)
			}
		}
		fmt.Fprintln(out, row)
	}
	ours := func(name string, value float64) { fmt.Fprintf(out, "%s\t%s\t\t\t\t\n", name, figure(value)) }
	wanted := func(part string) bool { return slices.Contains(strings.Split(*parts, ","), part) }

	if wanted("rates") {
		compare("QoS 2 messages a second, outbound", true, median(outbound(plain)))
		compare("QoS 2 messages a second, inbound", true, median(inbound(plain)))
	}
	if wanted("slow") {
		compare("outbound, 20 ms added to each sync", true, outbound(slowSync))
		compare("inbound, 20 ms added to each sync", true, inbound(slowSync))
	}
	if wanted("writes") {
		compare("syncs for a lone QoS 1 reading", false, loneSyncs)
		compare("kB written for it", false, loneKilobytes)
		compare("kB written a QoS 2 message in a stream", false, streamKilobytes)
	}
	if wanted("idle") {
		compare("MB of anonymous memory, idle", false, idleMemory)
		written, wakeups := b.idleCost()
		ours(fmt.Sprint("bytes written in ", *idleFor, " idle"), written)
		ours("thread wake-ups a second, idle", wakeups)
	}
	if wanted("growth") {
		for n := 10_000; n <= *largest; n *= 10 {
			log.Print(n, " queued ...")
			g, prefix := b.growth(n), fmt.Sprintf("%d queued: ", n)
			ours(prefix+"µs a message to queue", g.queue)
			ours(prefix+"µs a message to send", g.drain)
			ours(prefix+"MB of anonymous memory", g.memory)
			ours(prefix+"MB at most while sending", g.peak)
			ours(prefix+"ms from start to ready", g.start)
			ours(prefix+"bytes of file a message", g.file)
		}
	}
	if wanted("binary") {
		ours("MB of stripped ARMv7 binary", b.binarySize())
	}
}

func median(f func(*bench, contender) float64) func(*bench, contender) float64 {
	return func(b *bench, c contender) float64 {
		values := make([]float64, *runs)
		for i := range values {
			values[i] = f(b, c)
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
}

func figure(v float64) string {
	switch {
	case v >= 100 || v == 0:
		return fmt.Sprintf("%.0f", v)
	case v >= 10:
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.2f", v)
}
