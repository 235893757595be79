package edgegw

import (
	"context"
	"errors"
	"log/slog"
	"reflect"

	"github.com/edgegw/edgegw/internal/config"
	"github.com/edgegw/edgegw/internal/remote"
	"github.com/edgegw/edgegw/uplink"
)

// Reload reads the file again and applies it, as SIGHUP does for the command,
// and logs the result. After an error the running config stays. A change that
// does not concern the link keeps the connection.
func (g *Gateway) Reload(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return uplink.ErrClosed
	}
	g.log.Flush() // whoever reloads is watching, and should see a fault that persists
	cfg, err := g.remote.Load(g.source())
	if err == nil {
		err = g.change(ctx, cfg)
	}
	if err != nil {
		g.logger.Error("reload failed; the running config stays", "error", err)
		return err
	}
	g.logWarnings(cfg)
	g.logger.Info("config reloaded", "file", cfg.File)
	return nil
}

func (g *Gateway) source() config.Source {
	src := config.Source{File: g.opts.File, BrokerURL: g.opts.BrokerURL}
	if old := g.config.Load(); old != nil && old.File != "" {
		src.File = old.File // the program may have changed its directory since
	}
	return src
}

// change goes to cfg, or back to the config that was in force.
func (g *Gateway) change(ctx context.Context, cfg *config.Config) error {
	old := g.config.Load()
	if cfg.DataDir != old.DataDir {
		return config.Faults{{Key: "data_dir", Problem: "cannot change while the gateway runs; restart it"}}
	}
	if err := g.apply(ctx, cfg); err != nil {
		return errors.Join(err, g.apply(context.WithoutCancel(ctx), old))
	}
	return nil
}

// apply goes from the config in force to cfg. The client comes last because its
// step cannot be undone: a subscription that it removes loses its cursor.
func (g *Gateway) apply(ctx context.Context, cfg *config.Config) error {
	old := g.config.Load()
	g.adopt(cfg)
	if err := g.applyServices(cfg); err != nil {
		return err
	}
	if !reflect.DeepEqual(old.Modem, cfg.Modem) || old.Time.NTP != cfg.Time.NTP {
		// Leave the broker in good order while the old modem still works, or it
		// would publish the will.
		if err := g.park(ctx, old); err != nil {
			g.logger.Warn("changing the modem without a clean disconnect", "error", err)
		}
		if err := g.replaceModem(cfg); err != nil {
			return err
		}
	}
	g.handlers.detachChanged(cfg)
	if err := g.client.Reconfigure(ctx, g.uplinkOptions(cfg)); err != nil {
		return err
	}
	return g.handlers.attach(cfg)
}

func (g *Gateway) adopt(cfg *config.Config) {
	var level slog.Level
	_ = level.UnmarshalText([]byte(cfg.Log.Level)) // the file allows only slog's own names
	g.log.Set(level, cfg.Log.Format == "json")
	g.config.Store(cfg)
}

func (g *Gateway) logWarnings(cfg *config.Config) {
	if state := g.remote.Status(cfg).InForce(); state != "" {
		g.logger.Info(state)
	}
	for _, w := range cfg.Warnings {
		g.logger.Warn("check the config", "problem", w.String())
	}
}

// uplinkOptions is where the gateway adds to what the file asks of the client.
func (g *Gateway) uplinkOptions(cfg *config.Config) uplink.Options {
	o := cfg.Uplink()
	o.Logger = g.logger
	o.Subscriptions = append(o.Subscriptions, remote.Subscriptions(cfg)...)
	if m := g.modem.Load(); m != nil {
		o.Link = m
	}
	return o
}
