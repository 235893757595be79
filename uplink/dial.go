package uplink

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"golang.org/x/sys/unix"

	"github.com/edgegw/edgegw/internal/wire"
	"github.com/edgegw/edgegw/session"
)

const (
	// receiveMaximum is small, since all of it may arrive at once over a slow link.
	receiveMaximum = 16
	// linkWait bounds one wait for the Link, after which its obstacle is reported.
	linkWait = time.Minute
	// handshakePatience is how many connect timeouts a handshake may take in all.
	handshakePatience = 5
)

// connect goes from a link that may be down to a committed CONNACK. It returns
// neither a connection nor an error if it finds that none is wanted after all.
func (r *runner) connect(ctx context.Context) (*connection, error) {
	if err := r.awaitLink(ctx); err != nil {
		return nil, err
	}
	var network string
	if link := r.settings.Link; link != nil {
		network = link.Network()
	}
	if err := r.chooseLearner(ctx, network); err != nil {
		return nil, err
	}

	r.setStage(StageHandlers)
	r.session.SetGate(session.GateShut)
	defer r.session.SetGate(session.GateOpen)
	// The session bounds this by each delivery's timeout, which may be an earlier config's.
	r.pulse.excuse()
	if err := r.session.WaitHandlers(ctx); err != nil {
		return nil, err
	}
	r.pulse.expect(0)
	r.session.SetGate(session.GateLocal)
	if r.pace(ctx); !r.wanted() {
		return nil, nil
	}
	r.spendTry()

	raw, err := r.dial(ctx)
	if err != nil {
		return nil, err
	}
	c := newConnection(raw, r.history.Failures)
	handshake, cancel := context.WithTimeout(ctx, handshakePatience*r.settings.Broker.ConnectTimeout)
	defer cancel()
	r.pulse.expect(handshakePatience * r.settings.Broker.ConnectTimeout)
	disarm := context.AfterFunc(handshake, func() { _ = raw.Close() })
	if err = r.secure(handshake, c); err == nil {
		err = r.login(handshake, c)
	}
	disarm()
	if err != nil {
		_ = raw.Close()
		r.traffic.detach()
		return nil, err
	}
	return c, nil
}

// awaitLink waits for as long as the Link takes, which costs no airtime. Handlers run
// meanwhile.
func (r *runner) awaitLink(ctx context.Context) error {
	link := r.settings.Link
	if link == nil {
		return nil
	}
	r.setStage(StageLink)
	for {
		began := r.clock.Uptime()
		r.pulse.expect(linkWait + timeWait)
		round, cancel := context.WithTimeout(ctx, linkWait)
		err := link.Ready(round)
		cancel()
		if err == nil {
			r.askTime(ctx)
			return nil
		}
		err = &stageError{StageLink, err}
		if ctx.Err() != nil || r.clock.Uptime()-began < linkWait/2 {
			return err
		}
		r.report("the link is not ready", err)
	}
}

func (r *runner) dial(ctx context.Context) (*meteredConn, error) {
	s := r.settings
	r.setStage(StageTCP)
	r.pulse.expect(s.Broker.ConnectTimeout)
	ctx, cancel := context.WithTimeout(ctx, s.Broker.ConnectTimeout)
	defer cancel()
	dial := hostDialer(s.Broker.AckTimeout).DialContext
	if s.Link != nil {
		dial = s.Link.DialContext
	}
	conn, err := dial(ctx, "tcp", s.address())
	_, notLiteral := netip.ParseAddr(s.host)
	var dns *net.DNSError
	r.traffic.dialed(notLiteral != nil, !errors.As(err, &dns), err == nil)
	switch {
	case dns != nil:
		return nil, &stageError{StageDNS, err}
	case err != nil:
		return nil, &stageError{StageTCP, err}
	}
	return &meteredConn{Conn: conn, traffic: r.traffic, timeout: s.Broker.ConnectTimeout, handshake: true, plain: !s.tls}, nil
}

// hostDialer turns off Go's TCP keepalive, which alone would cost 600 kB a day, and has
// the kernel give up on bytes that stay unacknowledged.
func hostDialer(unacked time.Duration) *net.Dialer {
	return &net.Dialer{KeepAlive: -1, Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			// Without it, the ack timeout and the pings still find a dead link.
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(min(unacked.Milliseconds(), math.MaxInt32)))
		})
	}}
}

func (r *runner) secure(ctx context.Context, c *connection) error {
	if !r.settings.tls {
		return nil
	}
	r.setStage(StageTLS)
	config, err := r.tlsConfig(ctx, r.settings)
	if err != nil {
		return &stageError{StageTLS, err}
	}
	conn := tls.Client(c.raw, config)
	if err := conn.Handshake(); err != nil {
		return tlsError(err)
	}
	c.stream = conn
	return nil
}

// login sends CONNECT, and commits what the CONNACK says.
func (r *runner) login(ctx context.Context, c *connection) error {
	s := r.settings
	r.setStage(StageLogin)
	attempt, err := r.session.Connecting(ctx, s.identity())
	if err != nil {
		return err
	}
	hello, err := wire.Append(nil, s.connectPacket(attempt.CleanStart))
	if err != nil {
		return err
	}
	began := r.clock.Uptime()
	if _, err := c.stream.Write(hello); err != nil {
		return loginError(err)
	}
	c.reader, c.limit = bufio.NewReader(c.stream), s.inboundLimit()
	ack, err := readConnack(c.reader, c.limit)
	if err != nil {
		return loginError(err)
	}
	c.since = r.clock.Uptime()
	c.roundTrip, c.ack = c.since-began, ack
	if err := c.raw.endHandshake(s.Broker.AckTimeout); err != nil {
		return loginError(err)
	}
	c.session, err = r.session.Connected(attempt, ack)
	return err
}

func readConnack(r *bufio.Reader, limit int) (*packets.Connack, error) {
	if first, err := r.Peek(1); err == nil && first[0] != packets.CONNACK<<4 {
		return nil, errNotMQTT
	}
	first, body, err := wire.Frame(r, limit)
	if err != nil {
		return nil, err
	}
	if len(body) == 2 && body[1] < wire.Failure { // the answer of MQTT 3.1.1
		return nil, &refusalError{code: wire.BadVersion}
	} else if len(body) == 2 {
		return nil, &refusalError{code: body[1]}
	}
	p, err := wire.Decode(first, body)
	if err != nil {
		return nil, err
	}
	ack, ok := p.Content.(*packets.Connack)
	switch {
	case !ok:
		return nil, errNotMQTT
	case ack.ReasonCode != 0:
		return nil, &refusalError{ack.ReasonCode, ack.Properties}
	case ack.Properties.AuthMethod != "":
		return nil, fmt.Errorf("%w: an authentication method that was not asked for", wire.ErrMalformed)
	}
	return ack, nil
}

func (s *settings) connectPacket(clean bool) *packets.Connect {
	b := &s.Broker
	p := &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: s.ClientID, CleanStart: clean,
		KeepAlive: s.keepalive().Announce(),
		Username:  b.Username, UsernameFlag: b.Username != "",
		Password: []byte(b.Password), PasswordFlag: b.Password != "",
		Properties: &packets.Properties{
			SessionExpiryInterval: new(s.sessionExpiry()),
			ReceiveMaximum:        new(uint16(receiveMaximum)),
			MaximumPacketSize:     new(uint32(s.inboundLimit())),
			TopicAliasMaximum:     new(uint16(session.InboundAliases)),
		},
	}
	if w := b.Will; w != nil {
		p.WillFlag, p.WillTopic, p.WillMessage, p.WillRetain = true, w.Topic, w.Payload, w.Retain
		p.WillQOS, p.WillProperties = 1, &packets.Properties{ContentType: w.ContentType}
		if w.QoS != 0 {
			p.WillQOS = byte(w.QoS.Level())
		}
	}
	return p
}

// sessionExpiry is in seconds, where the largest value means for ever.
func (s *settings) sessionExpiry() uint32 {
	if s.Broker.SessionExpiry == 0 {
		return math.MaxUint32
	}
	return uint32(min(s.Broker.SessionExpiry/time.Second, math.MaxUint32))
}
