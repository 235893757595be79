package wire

import (
	"hash/fnv"

	"github.com/eclipse/paho.golang/packets"
)

// ContentHash tells a repeated PUBLISH from another with the same packet ID. It is
// stored, so it must not change.
func ContentHash(p *packets.Publish) uint64 {
	h := fnv.New64a()
	h.Write(append([]byte(p.Topic), 0))
	h.Write(p.Payload)
	return h.Sum64()
}
