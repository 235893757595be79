package uplink

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// validHost admits names and addresses, and nothing that could leave an AT
// command's quotes.
func validHost(host string) bool {
	return host != "" && len(host) <= 253 && strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789_.:%-") == ""
}

// endpoint is a broker's URL in one spelling.
type endpoint struct {
	host, port string
	tls        bool
}

// parseURL's errors do not repeat the URL, which may hold a password.
func parseURL(text string) (e endpoint, err error) {
	const example = "; write it like mqtts://broker.example.com:8883"
	if text == "" {
		return e, errors.New("is required" + example)
	}
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case strings.Contains(text, "@"):
		return e, errors.New("holds a login; put it in broker.username and broker.password")
	case err != nil:
		return e, fmt.Errorf("is not a URL: %w%s", errors.Unwrap(err), example)
	case u.Host == "":
		return e, errors.New("needs a scheme and a host" + example)
	case strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "":
		return e, errors.New("cannot have a path" + example)
	}
	e.host = strings.ToLower(u.Hostname())
	switch u.Scheme {
	case "mqtt", "tcp":
		e.port = cmp.Or(u.Port(), "1883")
	case "mqtts", "ssl", "tls":
		e.port, e.tls = cmp.Or(u.Port(), "8883"), true
	default:
		return e, fmt.Errorf("has the scheme %q; use mqtts for TLS, or mqtt", u.Scheme)
	}
	if !validHost(e.host) {
		return e, fmt.Errorf("has the host %.80q, with characters that no host name has", e.host)
	}
	if n, err := strconv.ParseUint(e.port, 10, 16); err != nil || n == 0 {
		return e, fmt.Errorf("has the port %.20s; use 1 to 65535", e.port)
	}
	return e, nil
}

func (e endpoint) address() string { return net.JoinHostPort(e.host, e.port) }

func (e endpoint) url() string {
	if e.tls {
		return "mqtts://" + e.address()
	}
	return "mqtt://" + e.address()
}
