package clock

import (
	"crypto/sha256"
	"encoding/binary"
	"time"
)

// SinceSlot is the time since the last of a box's slots, which come once per every
// at an offset of its own, so that a fleet never acts together.
func SinceSlot(now time.Time, every time.Duration, clientID string) time.Duration {
	sum := sha256.Sum256([]byte(clientID))
	period := every.Milliseconds()
	offset := int64(binary.BigEndian.Uint64(sum[:]) % uint64(period))
	return time.Duration(((now.UnixMilli()-offset)%period+period)%period) * time.Millisecond
}
