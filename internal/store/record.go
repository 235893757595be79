package store

import (
	"encoding/binary"
	"hash/crc32"
)

// Table names a sorted set of records. Callers define their own, from 1 to 63.
type Table byte

const (
	ledgerTable  Table = 0
	salvageTable Table = 64 // the strays of table t are in salvageTable+t
	tableCount         = 128
)

const (
	frameSize = 12      // checksum, table and commit number
	maxKey    = 1 << 10 // keeps branch pages useful
	maxCommit = 1<<48 - 1
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// A record describes itself, so that it can be recognised on any page of a damaged file.
type record struct {
	table     Table
	commit    uint64 // the bbolt transaction that wrote it
	sum       uint32
	key, body []byte
}

// Cost is the number of bytes that a record takes in the file, given the lengths of its key and body.
// The unused ends of pages are not included.
func Cost(key, body int) int64 { return elementSize + frameSize + int64(key) + int64(body) }

func (r record) cost() int64 { return Cost(len(r.key), len(r.body)) }

// seal fills in the frame of value, which holds the body after its first frameSize bytes.
func seal(t Table, commit uint64, key, value []byte) record {
	le.PutUint64(value[4:], commit<<8|uint64(t))
	sum := checksum(key, value[4:])
	le.PutUint32(value, sum)
	return record{table: t, commit: commit, sum: sum, key: key, body: value[frameSize:]}
}

// decode reports whether value is a sound record with this key. The result shares their memory.
func decode(key, value []byte) (record, bool) {
	if len(key) == 0 || len(key) > maxKey || len(value) < frameSize {
		return record{}, false
	}
	r := record{
		sum:    le.Uint32(value),
		table:  Table(value[4]),
		commit: le.Uint64(value[4:]) >> 8,
		key:    key[:len(key):len(key)],
		body:   value[frameSize:len(value):len(value)],
	}
	// The cheap tests come first, since salvage tries a great deal that is no record.
	if r.table >= tableCount || r.commit == 0 || r.commit > maxCommit || r.sum != checksum(key, value[4:]) {
		return record{}, false
	}
	return r, true
}

func checksum(key, rest []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, rest)
}
