package session

import (
	"fmt"
	"math"

	"github.com/eclipse/paho.golang/packets"
)

// limits is what a CONNACK allows.
type limits struct {
	window, packetSize, aliases    int
	qos                            byte
	retain, ids, wildcards, shared bool
}

func limitsOf(p *packets.Properties) limits {
	offered := func(flag *byte) bool { return flag == nil || *flag == 1 }
	l := limits{
		window: maxWindow, packetSize: math.MaxInt32, qos: 2,
		retain: offered(p.RetainAvailable), ids: offered(p.SubIDAvailable),
		wildcards: offered(p.WildcardSubAvailable), shared: offered(p.SharedSubAvailable),
	}
	if p.ReceiveMaximum != nil {
		l.window = min(max(int(*p.ReceiveMaximum), 1), maxWindow)
	}
	if p.MaximumPacketSize != nil && *p.MaximumPacketSize > 0 {
		l.packetSize = int(min(*p.MaximumPacketSize, math.MaxInt32))
	}
	if p.TopicAliasMaximum != nil {
		l.aliases = min(int(*p.TopicAliasMaximum), maxAliases)
	}
	if p.MaximumQOS != nil {
		l.qos = min(*p.MaximumQOS, 2)
	}
	return l
}

// objection says why the broker can never take r, or is empty.
func (l *limits) objection(r *record) string {
	if size := r.packetSize(); size > l.packetSize {
		return fmt.Sprintf("too large for the broker: %d bytes, and it takes %d", size, l.packetSize)
	}
	if r.Retain && !l.retain {
		return "the broker takes no retained messages"
	}
	return ""
}
