package edgegw

import (
	"context"
	"net"
	"time"

	"github.com/edgegw/edgegw/internal/config"
	"github.com/edgegw/edgegw/modem"
)

// replaceModem closes the old driver first, since only one can hold the port.
func (g *Gateway) replaceModem(cfg *config.Config) error {
	if old := g.modem.Swap(nil); old != nil {
		if err := old.Close(); err != nil {
			g.logger.Warn("closing the modem failed", "error", err)
		}
	}
	if cfg.Modem == nil {
		return nil
	}
	c := cfg.ModemConfig()
	c.Logger = g.logger
	m, err := modem.Open(c)
	g.modem.Store(m)
	return err
}

// park disconnects a client that has cfg, until it is next reconfigured.
func (g *Gateway) park(ctx context.Context, cfg *config.Config) error {
	parked := g.uplinkOptions(cfg)
	parked.Link = noLink{}
	return g.client.Reconfigure(ctx, parked)
}

// noLink stands in between two modems. It is never ready, so nothing else is asked of it.
type noLink struct{}

func (noLink) Ready(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func (noLink) DialContext(context.Context, string, string) (net.Conn, error) {
	return nil, net.ErrClosed
}

func (noLink) Time(context.Context) (time.Time, error) { return time.Time{}, net.ErrClosed }
func (noLink) Network() string                         { return "" }
func (noLink) Idle()                                   {}
