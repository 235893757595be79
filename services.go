package edgegw

import (
	"context"
	"sync"

	"github.com/edgegw/edgegw/internal/api"
	"github.com/edgegw/edgegw/internal/config"
	"github.com/edgegw/edgegw/internal/metrics"
)

// A service is a part of the gateway that lives from Open to Close, and follows
// the config.
type service interface {
	// apply starts, adjusts or stops the service to fit cfg, and leaves it alone
	// if nothing that concerns it has changed. It is called with Gateway.mu held:
	// at Open, once the client exists, and at each reload, before the client is
	// reconfigured. If a reload fails it is called again with the old config.
	apply(cfg *config.Config) error
	// close stops the service, whether or not it started. It is called without
	// Gateway.mu, before the client closes.
	close()
}

// newServices lists the services in the order in which they start. They stop in reverse.
func (g *Gateway) newServices() []service {
	if g.opts.Passive {
		return []service{&localPort{g: g}, &socket{g: g}}
	}
	return []service{
		&localPort{g: g}, // first, so that its persistent sessions miss no publish
		&socket{g: g},
		&metricsPort{g: g},
		&worker{run: g.reportHealth},
		&worker{run: g.takeRemoteConfig},
	}
}

func (g *Gateway) backend() api.Backend {
	return api.Backend{Client: g.client, Config: g.config.Load, Modem: g.modem.Load, Remote: &g.remote, Logger: g.logger}
}

func (g *Gateway) applyServices(cfg *config.Config) error {
	for _, s := range g.services {
		if err := s.apply(cfg); err != nil {
			return err
		}
	}
	return nil
}

// socket serves the HTTP API. It outlasts Run, so that a pulled delivery can be
// acknowledged while the gateway stops.
type socket struct {
	g      *Gateway
	path   config.Path
	server *api.Server
}

func (s *socket) apply(cfg *config.Config) error {
	if cfg.API.Socket == s.path {
		return nil
	}
	backend := s.g.backend()
	backend.Metrics = metrics.Handler(backend.Status)
	server, err := api.Listen(string(cfg.API.Socket), backend)
	if err != nil {
		return err
	}
	s.close()
	s.path, s.server = cfg.API.Socket, server
	return nil
}

func (s *socket) close() {
	if s.server != nil {
		s.server.Close()
	}
}

// worker is a service that is one goroutine, which is told when the config may have changed.
type worker struct {
	run     func(ctx context.Context, changed <-chan struct{})
	changed chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup
}

func (w *worker) apply(*config.Config) error {
	if w.stop == nil {
		ctx, stop := context.WithCancel(context.Background())
		w.stop, w.changed = stop, make(chan struct{}, 1)
		w.running.Go(func() { w.run(ctx, w.changed) })
	}
	select {
	case w.changed <- struct{}{}:
	default:
	}
	return nil
}

func (w *worker) close() {
	if w.stop != nil {
		w.stop()
		w.running.Wait()
	}
}
