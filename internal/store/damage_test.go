package store

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var trials = flag.Int("store.trials", 30, "seeds for each kind of damage")

// contents maps a table and key, as one string, to a body.
type contents map[string]string

func name(t Table, key []byte) string { return string(append([]byte{byte(t)}, key...)) }

func read(t testing.TB, db *DB) (live, strays contents, s Salvage, salvaged bool) {
	t.Helper()
	live, strays = contents{}, contents{}
	must(t, db.Update(func(tx *Tx) {
		for table := Table(1); table < 64; table++ {
			for key, body := range tx.Scan(table, nil) {
				live[name(table, key)] = string(body)
			}
		}
		for s := range tx.Strays() {
			strays[name(s.Table, s.Key)] = string(s.Body)
		}
		s, salvaged = tx.Salvage()
	}))
	return live, strays, s, salvaged
}

// A history drives a store as a gateway would, and remembers all that it wrote. No two bodies are alike.
type history struct {
	rng        *rand.Rand
	db         *DB
	now        contents
	ever       map[string]bool // name and body
	head, tail [4]int
	smallOnes  int // tables of a few records each, which stay inline
}

func newHistory(t testing.TB, dir string, seed int) *history {
	rng := rand.New(rand.NewPCG(uint64(seed), 1))
	return &history{rng: rng, db: open(t, dir), now: contents{}, ever: map[string]bool{}, smallOnes: []int{2, 12, 55}[seed%3]}
}

func (h *history) put(tx *Tx, t Table, key []byte, size int) {
	body := fmt.Sprintf("<%016x>%s", h.rng.Uint64(), strings.Repeat("x", size))
	tx.Put(t, key, []byte(body))
	h.now[name(t, key)], h.ever[name(t, key)+body] = body, true
}

func (h *history) delete(tx *Tx, t Table, key []byte) {
	tx.Delete(t, key)
	delete(h.now, name(t, key))
}

// commit adds to three queues and takes from them: of small records, of some that span pages, and a short one.
func (h *history) commit(t testing.TB, add, take int) {
	must(t, h.db.Update(func(tx *Tx) {
		for q := 1; q <= 3; q++ {
			share := []int{0, 1, 16, 50}[q]
			for range (add + share - 1) / share {
				h.put(tx, Table(q), seq(h.tail[q]), h.rng.IntN([]int{0, 150, 6000, 40}[q]))
				h.tail[q]++
			}
			for n := (take + share - 1) / share; n > 0 && h.head[q] < h.tail[q]; n-- {
				h.delete(tx, Table(q), seq(h.head[q]))
				h.head[q]++
			}
		}
		for range 3 {
			h.put(tx, 4, seq(h.rng.IntN(200)), 20)
			h.delete(tx, 4, seq(h.rng.IntN(200)))
			h.put(tx, Table(5+h.rng.IntN(h.smallOnes)), seq(h.rng.IntN(3)), 150)
		}
	}))
}

func (h *history) checkOrigin(t *testing.T, live, strays contents) {
	for _, found := range []contents{live, strays} {
		for key, body := range found {
			if !h.ever[key+body] {
				t.Fatalf("%x has a body that was never stored", key)
			}
		}
	}
}

// aged returns a file with more finished records on its free pages than live ones, without its reserve.
func aged(t testing.TB, seed int) (*history, image) {
	dir := t.TempDir()
	h := newHistory(t, dir, seed)
	for range 10 {
		h.commit(t, 100, 0)
	}
	h.commit(t, 0, 700)
	for range 10 + seed%7 {
		h.commit(t, h.rng.IntN(8), h.rng.IntN(8))
	}
	must(t, h.db.Close())
	return h, readImage(t, dir)
}

func readImage(t testing.TB, dir string) image {
	data := readFile(t, filepath.Join(dir, fileName))
	m, _ := image(data).newestMeta()
	return data[:m.pages*pageSize]
}

func dirWith(t testing.TB, data []byte) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, fileName), data, 0o600))
	return dir
}

// livePage picks a page in use. Half are branches, roots or metas, where damage does most.
func livePage(rng *rand.Rand, im image) int {
	m, _ := im.newestMeta()
	free, _, _ := im.freelist(m)
	special := []uint64{0, 1, m.root, m.root, m.freelist}
	var all []uint64
	for id := range m.pages {
		if !free.has(id) {
			if all = append(all, id); im.from(id).kind() == branchPage {
				special = append(special, id)
			}
		}
	}
	if rng.IntN(2) == 0 {
		all = special
	}
	return int(all[rng.IntN(len(all))]) * pageSize
}

var damages = []struct {
	name       string
	mostStrays int // finished records that may come back
	apply      func(rng *rand.Rand, good, bad image) image
}{
	{"bit anywhere", 10, func(rng *rand.Rand, good, bad image) image {
		bad[livePage(rng, good)+rng.IntN(pageSize)] ^= 1 << rng.IntN(8)
		return bad
	}},
	{"bit in a header", 10, func(rng *rand.Rand, good, bad image) image {
		bad[livePage(rng, good)+rng.IntN(16<<rng.IntN(4))] ^= 1 << rng.IntN(8)
		return bad
	}},
	{"zeroed page", 100, func(rng *rand.Rand, good, bad image) image {
		clear(bad[livePage(rng, good):][:pageSize])
		return bad
	}},
	{"garbage page", 100, func(rng *rand.Rand, good, bad image) image {
		p := bad[livePage(rng, good):][:pageSize]
		for i := range p {
			p[i] = byte(rng.Uint32())
		}
		return bad
	}},
	{"many zeroed pages", -1, func(rng *rand.Rand, good, bad image) image {
		for range 2 + rng.IntN(8) {
			clear(bad[livePage(rng, good):][:pageSize])
		}
		return bad
	}},
	{"zeroed front", -1, func(rng *rand.Rand, _, bad image) image {
		clear(bad[:(2+rng.IntN(12))*pageSize])
		return bad
	}},
	{"truncated", -1, func(rng *rand.Rand, _, bad image) image { return bad[:rng.IntN(len(bad))] }},
}

// untouched returns the live records of good whose bytes, and the slots that point to them, are the same in bad.
func untouched(good, bad image) contents {
	sound := contents{}
	same := func(part []byte) bool {
		at := cap(good) - cap(part)
		return at+len(part) <= len(bad) && bytes.Equal(part, bad[at:at+len(part)])
	}
	var walk func(p page, reachable bool)
	walk = func(p page, reachable bool) {
		for i := range p.count() {
			e, _ := p.element(p.kind(), i)
			slot := reachable && same(p[headerSize+i*elementSize:][:elementSize])
			if tree, _ := e.bucket(); p.kind() == branchPage {
				walk(good.page(e.child), true)
			} else if e.flags == bucketFlag && tree.inline != nil {
				walk(tree.inline, slot)
			} else if e.flags == bucketFlag {
				walk(good.page(tree.root), true)
			} else if r, _ := decode(e.key, e.value); r.table != ledgerTable && slot && same(e.key) && same(e.value) {
				sound[name(r.table, r.key)] = string(r.body)
			}
		}
	}
	m, _ := good.newestMeta()
	walk(good.page(m.root), true)
	return sound
}

func TestDamageIsSalvaged(t *testing.T) {
	t.Parallel()
	for _, d := range damages {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			var h *history
			var good image
			for seed := range *trials {
				if seed%10 == 0 {
					h, good = aged(t, seed/10)
				}
				bad := d.apply(rand.New(rand.NewPCG(uint64(seed), 2)), good, bytes.Clone(good))
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { checkSalvage(t, h, good, bad, d.mostStrays) })
			}
		})
	}
}

func TestPagesWithoutRecordsCostNothing(t *testing.T) {
	t.Parallel()
	for seed := range 3 {
		h, good := aged(t, seed)
		m, _ := good.newestMeta()
		for id := range m.pages {
			if id != m.commit%2 && id != m.freelist && good.from(id).kind() != branchPage {
				continue
			}
			bad := bytes.Clone(good)
			clear(bad[id*pageSize:][:pageSize])
			if live, strays, s, _ := read(t, open(t, dirWith(t, bad))); !s.Exact() || len(strays) > 0 || !maps.Equal(live, h.now) {
				t.Errorf("seed %d, page %d: %d of %d records, %d strays, %+v", seed, id, len(live), len(h.now), len(strays), s)
			}
		}
	}
}

func checkSalvage(t *testing.T, h *history, good, bad image, mostStrays int) {
	dir := dirWith(t, bad)
	db := open(t, dir)
	live, strays, s, salvaged := read(t, db)
	h.checkOrigin(t, live, strays)
	for key, body := range untouched(good, bad) {
		// With the last commit in doubt, its change to a record may be undone.
		if live[key] != body && strays[key] != body && (!s.Unknown || live[key] == "") {
			t.Fatalf("%x was sound and is gone: %+v", key, s)
		}
	}
	if s.Exact() && (!maps.Equal(live, h.now) || len(strays) > 0) {
		t.Fatalf("%d of %d records and %d strays, with no loss reported: %+v", len(live), len(h.now), len(strays), s)
	}
	if !s.Unknown {
		lost := map[Table]int{}
		for key := range h.now {
			if live[key] == "" {
				lost[Table(key[0])]++
			}
		}
		if !maps.Equal(lost, s.Lost) {
			t.Fatalf("lost %v, reported %+v", lost, s)
		}
		for key, body := range live {
			if h.now[key] != body {
				t.Fatalf("%x is live again: %+v", key, s)
			}
		}
	}
	finished := 0
	for _, found := range []contents{live, strays} {
		for key := range found {
			if h.now[key] == "" {
				finished++
			}
		}
	}
	if mostStrays >= 0 && finished > mostStrays {
		t.Fatalf("%d finished records came back: %+v", finished, s)
	}
	if salvaged {
		if kept, err := os.ReadFile(s.KeptAs); err != nil || !bytes.Equal(kept, bad) || s.Cause == "" {
			t.Fatalf("the damaged file was not kept as it was (%v): %+v", err, s)
		}
	}
	must(t, db.Update(func(tx *Tx) {
		tx.ClearSalvage()
		tx.Put(1, seq(1<<30), nil)
	}))
	must(t, db.Close())
	must(t, verifyFile(filepath.Join(dir, fileName)))
}

// TestTornCommits mixes the pages from before and after each commit. The meta page is written after a sync,
// so it appears only with all the others, though it may itself be torn.
func TestTornCommits(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	h := newHistory(t, dir, 1)
	for step := range *trials {
		before, was := readImage(t, dir), maps.Clone(h.now)
		h.commit(t, h.rng.IntN(60), h.rng.IntN(60))
		after := readImage(t, dir)
		if len(after) < len(before) {
			continue // it was compacted, by a rename
		}
		before = append(before, make([]byte, len(after)-len(before))...)
		check := func(kind string, file []byte, want contents, maySalvage bool) {
			db := open(t, dirWith(t, file))
			live, _, s, salvaged := read(t, db)
			if !maps.Equal(live, want) || !s.Exact() || salvaged && !maySalvage {
				t.Fatalf("commit %d, %s: %d records, want %d; %+v", step, kind, len(live), len(want), s)
			}
			must(t, db.Close())
		}

		const sector = 512
		torn := bytes.Clone(before)
		unit := []int{sector, pageSize}[step%2]
		for at := 2 * pageSize; at < len(torn); at += unit {
			if h.rng.IntN(2) == 0 {
				copy(torn[at:at+unit], after[at:])
			}
		}
		check("some data written", torn, was, false)

		copy(torn[2*pageSize:], after[2*pageSize:])
		check("all data written", torn, was, false)

		m, _ := after.newestMeta()
		at := int(m.commit%2) * pageSize
		if step%2 == 0 { // up to somewhere between the commit number and the end of the checksum
			copy(torn[at:], after[at:at+headerSize+49+h.rng.IntN(8)])
		} else { // flash that was erased and not yet programmed
			copy(torn[at:], bytes.Repeat([]byte{0xff}, pageSize))
		}
		check("meta page torn", torn, h.now, true)
		check("complete", after, h.now, false)
	}
}
