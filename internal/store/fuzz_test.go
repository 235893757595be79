package store

import (
	"bytes"
	"maps"
	"testing"
)

func FuzzRecord(f *testing.F) {
	f.Add([]byte("key"), []byte("body"), uint(0))
	f.Add(ledgerKey, (&ledger{tables: [tableCount]tally{3: {1, 2, 3}}}).append(nil), uint(99))
	f.Fuzz(func(t *testing.T, key, body []byte, bit uint) {
		decode(key, body)
		var l, again ledger
		if l.parse(body) == nil && (again.parse(l.append(nil)) != nil || !bytes.Equal(l.append(nil), again.append(nil))) {
			t.Fatal("a ledger does not survive being written and read")
		}
		if len(key) == 0 || len(key) > maxKey {
			return
		}
		both := append(append(bytes.Clone(key), make([]byte, frameSize)...), body...)
		k, value := both[:len(key)], both[len(key):]
		seal(7, 42, k, value)
		if r, ok := decode(k, value); !ok || r.table != 7 || r.commit != 42 || !bytes.Equal(r.body, body) {
			t.Fatalf("decoded %+v, %v", r, ok)
		}
		both[bit/8%uint(len(both))] ^= 1 << (bit % 8)
		if _, ok := decode(k, value); ok {
			t.Fatal("a flipped bit passed")
		}
	})
}

// FuzzFile edits a sound file, since the fuzzer would never find its way through the checksums from nothing.
// Each four bytes of the input are a page, an offset and a new value.
func FuzzFile(f *testing.F) {
	h := newHistory(f, f.TempDir(), 1)
	for range 6 {
		h.commit(f, 30, 12)
	}
	good := readImage(f, h.db.dir.Name())
	f.Add([]byte{}, uint16(0))
	f.Add([]byte{3, 10, 0, 255, 4, 24, 0, 4, 0, 64, 0, 9}, uint16(0))
	f.Add([]byte{5, 8, 0, 1}, uint16(5000))
	f.Fuzz(func(t *testing.T, edits []byte, cut uint16) {
		bad := bytes.Clone(good)
		for ; len(edits) >= 4; edits = edits[4:] {
			bad[(int(edits[0])*pageSize+int(le.Uint16(edits[1:]))%pageSize)%len(bad)] = edits[3]
		}
		dir := dirWith(t, bad[:max(0, len(bad)-int(cut))])
		db := open(t, dir)
		live, strays, s, _ := read(t, db)
		if s.Exact() && !maps.Equal(live, h.now) {
			t.Fatalf("%d of %d records, with no loss reported", len(live), len(h.now))
		}
		h.checkOrigin(t, live, strays)
		must(t, db.Update(func(tx *Tx) { // makes bbolt rewrite every page that was let through
			for key := range live {
				tx.Delete(Table(key[0]), []byte(key[1:]))
			}
		}))
		must(t, verifyFile(db.path))
	})
}
