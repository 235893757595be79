// Embed is a gateway inside a Go program, on a modem and with no config file. It
// publishes one reading, and obeys commands until it is interrupted.
//
//	go run ./hw-test/examples/embed /dev/ttyUSB2 mqtts://broker.example.com ./data
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"

	"github.com/edgegw/edgegw/modem"
	"github.com/edgegw/edgegw/uplink"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: embed PORT BROKER_URL DATA_DIR")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, port, url, dir string) error {
	link, err := modem.Open(modem.Config{Port: port})
	if err != nil {
		return err
	}
	defer link.Close()
	client, err := uplink.Open(ctx, uplink.Options{
		DataDir: dir, Link: link, Broker: uplink.Broker{URL: url},
		Subscriptions: []uplink.Subscription{{Name: "valve", Filter: "cmd/{client_id}/valve"}},
	})
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.Subscribe("valve", func(_ context.Context, d *uplink.Delivery) error {
		d.Reply(append([]byte("valve: "), d.Payload...)) // stored in one commit with the ack
		return nil
	})
	// The reading is on flash when Publish returns, long before the modem has a network.
	if err := errors.Join(err, client.Publish(ctx, uplink.Message{Topic: "plants/{client_id}", Payload: []byte("41")})); err != nil {
		return err
	}
	return client.Run(ctx)
}
