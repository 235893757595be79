package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	sim "github.com/edgegw/edgegw/hw-test/internal/modemsim"
	"github.com/edgegw/edgegw/hw-test/internal/readings"
	programs "github.com/edgegw/edgegw/hw-test/internal/rig"
	"github.com/edgegw/edgegw/hw-test/internal/tally"
)

// BenchmarkDrain has the real gateway send a backlog of 5,000 readings at QoS 2, through the module
// and TLS to mosquitto, on a slow cell. It fails unless one connection carries each once, in order.
func BenchmarkDrain(b *testing.B) {
	for _, m := range families {
		b.Run(string(m.model), func(b *testing.B) {
			for b.Loop() {
				drain(b, m, readings.Generate(5000))
			}
		})
	}
}

func drain(b *testing.B, m module, backlog []string) {
	pki := programs.NewPKI(b)
	mosquitto := programs.StartMosquitto(b, programs.MosquittoOptions{TLS: pki})
	cloud := programs.Connect(b, mosquitto.Addr, readings.Topic)
	cell := sim.Start(b, sim.Config{Model: m.model, Timing: slowCell(), Faults: sim.Faults{NoCoverage: true}})
	g := programs.StartGateway(b, fmt.Sprintf("broker: {url: \"mqtts://%s\", tls: {ca_file: %q}}\nmodem: {port: %q}\n", mosquitto.TLSAddr, pki.CAFile, cell.Port()))
	g.Run(strings.Join(backlog, "\n"), "pub", "-t", readings.Topic, "-l", "-q", "2")

	cell.SetFaults(sim.Faults{})
	cloud.Await(1)
	began, before := time.Now(), cell.Stats()
	for n := range backlog {
		cloud.Await(n + 1)
	}
	took, after := time.Since(began), cell.Stats()
	if count := tally.Compare(backlog, cloud.Payloads()); !count.Exact() || after.Connections != 1 {
		b.Fatalf("%v, on %d connections\n%s", count, after.Connections, g.Log())
	}
	b.ReportMetric(took.Seconds(), "s")
	b.ReportMetric(100*float64(after.BytesUp-before.BytesUp)*8/took.Seconds()/float64(slowCell().Up), "%radio")
}
