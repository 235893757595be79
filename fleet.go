package edgegw

import (
	"context"
	"reflect"

	"github.com/edgegw/edgegw/internal/config"
	"github.com/edgegw/edgegw/internal/health"
	"github.com/edgegw/edgegw/internal/metrics"
	"github.com/edgegw/edgegw/internal/private"
	"github.com/edgegw/edgegw/internal/remote"
	"github.com/edgegw/edgegw/uplink"
)

// The services by which a fleet is watched and managed.

// metricsPort serves metrics.listen.
type metricsPort struct {
	g       *Gateway
	address string
	server  worker
}

func (m *metricsPort) apply(cfg *config.Config) error {
	address := cfg.Metrics.Listen
	if address == m.address {
		return nil
	}
	m.close()
	if m.address = address; address == "" {
		return nil
	}
	m.server = worker{run: func(ctx context.Context, _ <-chan struct{}) {
		metrics.Serve(ctx, address, m.g.backend().Status, m.g.logger)
	}}
	return m.server.apply(cfg)
}

func (m *metricsPort) close() { m.server.close() }

// settledConfig waits for a change that is under way, which may yet be undone.
func (g *Gateway) settledConfig() *config.Config {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.config.Load()
}

func (g *Gateway) reportHealth(ctx context.Context, changed <-chan struct{}) {
	r := health.Reporter{
		Session: g.client.Session(private.Key{}), Status: g.backend().Status, Logger: g.logger,
		Config: func() config.Health { return g.settledConfig().Health },
	}
	r.Run(ctx, changed)
}

func (g *Gateway) takeRemoteConfig(ctx context.Context, changed <-chan struct{}) {
	r := remote.Runner{Keeper: &g.remote, Client: g.client, Logger: g.logger, Source: g.source(), Config: g.settledConfig, Apply: g.applyRemote}
	r.Run(ctx, changed)
}

// applyRemote changes the remote config. The file stays as it was last read, since an
// edit that nobody has reloaded would outlast a rollback.
func (g *Gateway) applyRemote(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return uplink.ErrClosed
	}
	old, src := g.config.Load(), g.source()
	src.Text = old.Text
	cfg, err := g.remote.Load(src)
	if err != nil {
		return err
	}
	// A connection made with other settings says nothing about the next one.
	if !reflect.DeepEqual(old.Broker, cfg.Broker) {
		if err := g.park(ctx, old); err != nil {
			return err
		}
	}
	if err := g.change(ctx, cfg); err != nil {
		return err
	}
	g.logWarnings(cfg)
	return nil
}
