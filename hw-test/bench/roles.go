package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	queue "github.com/eclipse/paho.golang/autopaho/queue/file"
	"github.com/eclipse/paho.golang/paho"
	"github.com/eclipse/paho.golang/paho/session/state"
	store "github.com/eclipse/paho.golang/paho/store/file"

	"github.com/edgegw/edgegw/uplink"
)

// The two libraries run in processes of their own, so that strace and /proc see each
// alone. Both print a line for each command that they handle.

const (
	roleVariable = "EDGEGW_BENCH_ROLE"
	// lifetime ends a role that its parent has forgotten.
	lifetime = 10 * time.Minute
)

type role struct {
	id, dir, broker, caFile, up, down string
	qos                               byte
}

func play(name string, args []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), lifetime)
	defer cancel()
	r := role{args[0], args[1], args[2], args[3], args[4], args[5], args[6][0] - '0'}
	if name == "autopaho" {
		return r.autopaho(ctx)
	}
	return r.edgegw(ctx)
}

func (r role) edgegw(ctx context.Context) error {
	client, err := uplink.Open(ctx, uplink.Options{
		DataDir: r.dir, ClientID: r.id, Logger: slog.New(slog.DiscardHandler),
		Broker:        uplink.Broker{URL: "mqtts://" + r.broker, TLSFiles: uplink.TLSFiles{CAFile: r.caFile}},
		Subscriptions: []uplink.Subscription{{Name: "commands", Filter: r.down, MaxPending: commands}},
	})
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.Subscribe("commands", func(context.Context, *uplink.Delivery) error {
		_, err := fmt.Println()
		return err
	})
	if err != nil {
		return err
	}
	return client.Run(ctx)
}

// autopaho acknowledges automatically, which is its setting with the fewest duplicates.
func (r role) autopaho(ctx context.Context) error {
	sent, err1 := store.New(r.dir, "out", ".pkt", store.WithDurable())
	received, err2 := store.New(r.dir, "in", ".pkt", store.WithDurable())
	waiting, err3 := queue.New(r.dir+"/queue", "q", ".msg", queue.WithDurable())
	ca, err4 := os.ReadFile(r.caFile)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	manager, err := autopaho.NewConnection(ctx, autopaho.ClientConfig{
		ServerUrls: []*url.URL{{Scheme: "tls", Host: r.broker}}, TlsCfg: &tls.Config{RootCAs: roots},
		KeepAlive: 600, SessionExpiryInterval: 3600, Queue: waiting,
		OnConnectionUp: func(m *autopaho.ConnectionManager, _ *paho.Connack) {
			_, _ = m.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: r.down, QoS: 2}}})
		},
		ClientConfig: paho.ClientConfig{
			ClientID: r.id, Session: state.New(sent, received),
			OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(paho.PublishReceived) (bool, error) {
				_, err := fmt.Println()
				return true, err
			}},
		},
	})
	for lines := bufio.NewScanner(os.Stdin); err == nil && lines.Scan(); {
		err = manager.PublishViaQueue(ctx, &autopaho.QueuePublish{Publish: &paho.Publish{Topic: r.up, QoS: r.qos, Payload: slices.Clone(lines.Bytes())}})
	}
	if err != nil {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}
