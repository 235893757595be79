package uplink_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/edgegw/edgegw/uplink"
)

// A publish is on flash when it returns, whether or not the broker can be reached.
func ExampleClient_Publish() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	client, err := uplink.Open(ctx, uplink.Options{
		DataDir: dir,
		Broker:  uplink.Broker{URL: "mqtts://broker.example.com"},
		Topics:  []uplink.Topic{{Filter: "plants/#", QoS: uplink.QoS2}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	fmt.Println(client.Publish(ctx, uplink.Message{Topic: "plants/7/moisture", Payload: []byte("41")}))
	err = client.Publish(ctx, uplink.Message{Topic: "animals/7"})
	fmt.Println(errors.Is(err, uplink.ErrForbidden))
	status, _ := client.Status(ctx)
	fmt.Println(status.Outbox.Messages, "queued")
	// Output:
	// <nil>
	// true
	// 1 queued
}
