package uplink

import (
	"context"
	"crypto/tls"
	"net"

	"github.com/edgegw/edgegw/internal/private"
)

// Dial opens a connection to b over the host's network, with TLS if its URL says
// so. It is for "edgegw unpack", which has no store. Other programs cannot call it.
func (b Broker) Dial(ctx context.Context, _ private.Key) (net.Conn, error) {
	e, err := parseURL(b.URL)
	if err != nil {
		return nil, &OptionError{"broker.url", err.Error()}
	}
	if !e.tls {
		return new(net.Dialer).DialContext(ctx, "tcp", e.address())
	}
	config, _, err := loadTLS(&b)
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", e.address())
}
