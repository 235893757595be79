// Package sntp makes and reads the packets of RFC 4330, for a module that has no NTP command.
package sntp

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"time"
)

const (
	size             = 48
	origin, transmit = 24, 40 // the offsets of two timestamps
	unixEpoch        = 2_208_988_800
)

// NewRequest returns a query whose transmit time is random, to know its answer by.
func NewRequest() []byte {
	p := make([]byte, size)
	p[0] = 4<<3 | 3 // version 4, client
	_, _ = rand.Read(p[transmit:])
	return p
}

// Time returns the server's time, to the second, from its answer to request.
func Time(request, answer []byte) (time.Time, error) {
	if len(answer) < size || answer[0]&7 != 4 || !bytes.Equal(answer[origin:origin+8], request[transmit:]) {
		return time.Time{}, errors.New("the reply is no answer to the query")
	}
	if leap, stratum := answer[0]>>6, answer[1]; leap == 3 || stratum == 0 || stratum > 15 {
		return time.Time{}, errors.New("the server is not synchronised, or declines to answer")
	}
	// The subtraction wraps, as the server's seconds do in 2036.
	return time.Unix(int64(binary.BigEndian.Uint32(answer[transmit:])-unixEpoch), 0).UTC(), nil
}
