package edgegw_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/edgegw/edgegw"
	"github.com/edgegw/edgegw/uplink"
)

// A program embeds the gateway, and handles one of the file's subscriptions in
// Go. Its topic is local, so it works while the modem is still missing.
func Example() {
	dir, err := os.MkdirTemp("", "edgegw")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "edgegw.yaml")
	err = os.WriteFile(file, []byte(`
data_dir: data
broker: {url: "mqtts://broker.example.com"}
modem: {port: ttyUSB2}
topics: [{filter: door, local: true}]
subscriptions: [{name: lamp, filter: door, source: local}]
`), 0o600)
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	gw, err := edgegw.Open(ctx, edgegw.Options{File: file, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	defer gw.Close()

	_, err = gw.Client().Subscribe("lamp", func(_ context.Context, d *uplink.Delivery) error {
		fmt.Printf("the %s is %s\n", d.Topic, d.Payload)
		stop()
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := gw.Client().Publish(context.Background(), uplink.Message{Topic: "door", Payload: []byte("open")}); err != nil {
		log.Fatal(err)
	}
	fmt.Println("stopped:", gw.Run(ctx))
	// Output:
	// the door is open
	// stopped: <nil>
}
