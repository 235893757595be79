package edgegw

import (
	"context"
	"time"

	"github.com/edgegw/edgegw/internal/config"
	"github.com/edgegw/edgegw/internal/localmqtt"
	"github.com/edgegw/edgegw/internal/private"
)

// localPort serves local_mqtt. A reload that closes the port keeps its sessions,
// since that reload may yet be undone; a start without the port removes them.
type localPort struct {
	g       *Gateway
	started bool
	server  *localmqtt.Server
}

func (p *localPort) apply(cfg *config.Config) (err error) {
	ctx, session := context.Background(), p.g.client.Session(private.Key{})
	starting := !p.started
	p.started = true
	switch {
	case p.server != nil:
		return p.server.Apply(ctx, p.options(cfg))
	case cfg.LocalMQTT.Listen != "":
		p.server, err = localmqtt.Open(ctx, session, p.options(cfg), p.g.logger)
	case starting:
		err = localmqtt.Forget(ctx, session)
	}
	return err
}

func (p *localPort) options(cfg *config.Config) localmqtt.Options {
	m := cfg.LocalMQTT
	o := localmqtt.Options{
		AllowAnonymous: m.AllowAnonymous, Passwords: map[string]string{},
		MaxConnections: m.MaxConnections, MaxSessions: m.MaxSessions, MaxRetained: m.MaxRetained,
		MaxPacketSize:    int(cfg.Broker.MaxPacketSize),
		MaxSessionExpiry: time.Duration(m.MaxSessionExpiry), ConnectTimeout: time.Duration(m.ConnectTimeout),
	}
	// A passive gateway lets nobody in, and still keeps what arrives for the sessions.
	if !p.g.opts.Passive {
		o.Listen = m.Listen
	}
	if m.TLS != nil {
		o.CertFile, o.KeyFile = string(m.TLS.CertFile), string(m.TLS.KeyFile)
	}
	for _, app := range cfg.Apps {
		if app.Password != "" {
			o.Passwords[app.Name] = string(app.Password)
		}
	}
	return o
}

func (p *localPort) close() {
	if p.server != nil {
		p.server.Close()
	}
}
