package wire

import (
	"bufio"
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/eclipse/paho.golang/packets"
)

func read(data []byte, limit int) (Packet, error) {
	return Read(bufio.NewReader(bytes.NewReader(data)), limit)
}

// Subscription Identifiers 1 and 300, with one property of each other shape between.
var twoIDs = []byte{0x32, 31, 0, 1, 't', 0, 7, 23, 0x0b, 1, 0x01, 1, 0x02, 0, 0, 0, 9, 0x26, 0, 1, 0x0b, 0, 0, 0x03, 0, 2, 0x0b, 5, 0x0b, 0xac, 2, 'h', 'i'}

func TestEverySubscriptionIdentifierIsKept(t *testing.T) {
	p, err := read(twoIDs, len(twoIDs))
	if err != nil {
		t.Fatal(err)
	}
	publish, _ := p.Content.(*packets.Publish)
	if !slices.Equal(p.SubscriptionIDs, []uint32{1, 300}) || string(publish.Payload) != "hi" || p.Size != len(twoIDs) {
		t.Errorf("got %+v", p)
	}
}

func TestBadPacketsAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"256 MiB claimed":         {[]byte{0x30, 0xff, 0xff, 0xff, 0x7f}, ErrTooLarge},
		"one byte over":           {[]byte{0x30, 99}, ErrTooLarge},
		"five length bytes":       {[]byte{0x30, 0x80, 0x80, 0x80, 0x80, 0}, ErrMalformed},
		"type 0":                  {[]byte{0, 0}, ErrMalformed},
		"PUBREL without its flag": {[]byte{0x60, 2, 0, 1}, ErrMalformed},
		"QoS 3":                   {[]byte{0x36, 6, 0, 1, 't', 0, 1, 0}, ErrMalformed},
		"packet ID 0":             {[]byte{0x32, 6, 0, 1, 't', 0, 0, 0}, ErrMalformed},
		"a wildcard in a topic":   {[]byte{0x30, 4, 0, 1, '#', 0}, ErrMalformed},
		"a topic past the end":    {[]byte{0x30, 4, 0, 9, 't', 0}, ErrMalformed},
		"properties past the end": {[]byte{0x30, 7, 0, 1, 't', 0xff, 0xff, 0xff, 0x7f}, ErrMalformed},
		"half an identifier":      {[]byte{0x30, 6, 0, 1, 't', 2, 0x0b, 0xac}, ErrMalformed},
		"half an ack":             {[]byte{0x40, 1, 0}, ErrMalformed},
	} {
		if _, err := read(c.data, 100); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestShortFormsAreReadBack(t *testing.T) {
	for want, data := range map[int][]byte{2: AppendDisconnect(nil, 0), 3: AppendDisconnect(nil, TakenOver), 4: AppendAck(nil, packets.PUBREL, 7, 0), 5: AppendAck(nil, packets.PUBCOMP, 7, IDNotFound)} {
		if p, err := read(data, 100); err != nil || p.Size != want {
			t.Errorf("% x: size %d, error %v", data, p.Size, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(twoIDs)
	f.Add([]byte{0x20, 6, 0, 0, 3, 0x21, 0, 20})
	f.Add([]byte{0x90, 4, 0, 1, 0, 2})
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := read(data, 256)
		if err != nil {
			return
		}
		if p.Size > min(len(data), 256) {
			t.Fatalf("a packet of %d bytes from %d", p.Size, len(data))
		}
		publish, ok := p.Content.(*packets.Publish)
		if !ok || len(p.SubscriptionIDs) == 0 {
			return
		}
		if last := p.SubscriptionIDs[len(p.SubscriptionIDs)-1]; int(last) != *publish.Properties.SubscriptionIdentifier {
			t.Fatalf("identifiers %v, and paho's last is %d", p.SubscriptionIDs, *publish.Properties.SubscriptionIdentifier)
		}
	})
}
