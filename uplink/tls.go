package uplink

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"time"

	"github.com/edgegw/edgegw/session"
)

// loadTLS reads b's files. The digest changes whenever they do.
func loadTLS(b *Broker) (config *tls.Config, digest []byte, err error) {
	config = cmp.Or(b.TLS.Clone(), &tls.Config{})
	files, h := b.TLSFiles, sha256.New()
	read := func(key, path string) []byte {
		data, failed := os.ReadFile(path)
		if failed != nil && err == nil {
			err = &OptionError{"broker.tls." + key, failed.Error()}
		}
		h.Write(data)
		return bytes.TrimPrefix(data, []byte("\ufeff"))
	}
	if files.CAFile != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(read("ca_file", files.CAFile)) && err == nil {
			err = &OptionError{"broker.tls.ca_file", files.CAFile + " holds no certificate; it must be PEM, with a BEGIN CERTIFICATE line"}
		}
	}
	switch {
	case files.CertFile != "" && files.KeyFile == "":
		return nil, nil, &OptionError{"broker.tls.cert_file", "needs key_file beside it"}
	case files.CertFile == "" && files.KeyFile != "":
		return nil, nil, &OptionError{"broker.tls.key_file", "needs cert_file beside it"}
	case files.CertFile != "":
		cert, failed := tls.X509KeyPair(read("cert_file", files.CertFile), read("key_file", files.KeyFile))
		if failed != nil && err == nil {
			err = &OptionError{"broker.tls.cert_file", fmt.Sprintf("%s and %s are not a PEM certificate and its key: %v", files.CertFile, files.KeyFile, failed)}
		}
		config.Certificates = []tls.Certificate{cert}
	default:
		for _, cert := range config.Certificates {
			h.Write(bytes.Join(cert.Certificate, nil))
		}
	}
	config.ServerName = cmp.Or(files.ServerName, config.ServerName)
	if len(files.ALPN) > 0 {
		config.NextProtos = files.ALPN
	}
	return config, h.Sum(nil), err
}

// tlsConfig is the config for one dial, set to spend few bytes.
func (c *Client) tlsConfig(ctx context.Context, s *settings) (*tls.Config, error) {
	config, digest, err := loadTLS(&s.Broker)
	if err != nil {
		return nil, err
	}
	config.ServerName = cmp.Or(config.ServerName, s.host)
	config.DynamicRecordSizingDisabled = true
	if config.CurvePreferences == nil {
		// The default adds a post-quantum key share of 1,232 bytes to every hello.
		config.CurvePreferences = []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384}
	}
	if config.Time == nil {
		config.Time = func() time.Time {
			now, _ := c.clock.Now()
			return now
		}
	}
	if config.ClientSessionCache == nil {
		saved, err := c.session.Load(ctx, noteTicket)
		if err != nil {
			return nil, err
		}
		config.ClientSessionCache = &ticketCache{session: c.session, saved: saved, owner: fmt.Sprintf("%x %s", digest[:8], s.address())}
	}
	return config, nil
}

// ticketCache keeps one TLS session in the store, so that a restart resumes it. A
// ticket stands for the certificates it was made with, and is not used once the
// files have changed.
type ticketCache struct {
	session *session.Session
	saved   []byte
	owner   string
}

func (t *ticketCache) Get(key string) (*tls.ClientSessionState, bool) {
	var saved ticket
	if _, err := saved.UnmarshalMsg(t.saved); err != nil || saved.Owner != t.owner+" "+key {
		return nil, false
	}
	state, err := tls.ParseSessionState(saved.State)
	if err != nil {
		return nil, false
	}
	resumed, err := tls.NewResumptionState(saved.Ticket, state)
	return resumed, err == nil
}

func (t *ticketCache) Put(key string, cs *tls.ClientSessionState) {
	var data []byte
	if id, state, err := cs.ResumptionState(); err == nil && state != nil {
		if encoded, err := state.Bytes(); err == nil {
			data, _ = (&ticket{Owner: t.owner + " " + key, Ticket: id, State: encoded}).MarshalMsg(nil)
		}
	}
	t.session.Save(noteTicket, data)
}
