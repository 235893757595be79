package store

import (
	"bytes"
	"errors"
	"os"
)

// verifyFile returns nil only if bbolt can safely be given the file, and it holds just what its ledger says.
func verifyFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return withImage(f, image.verify)
}

// A verifier walks the newest tree and stops at the first thing that bbolt would not have written.
type verifier struct {
	image
	meta   meta
	seen   pageSet // free, or reached already
	found  [tableCount]tally
	ledger record
}

func (im image) verify() error {
	_, err0 := im.meta(0)
	_, err1 := im.meta(1)
	if errors.Is(err1, ErrNewerFormat) || err0 == nil {
		err0 = err1
	}
	if err0 != nil {
		return err0
	}
	v := verifier{image: im}
	v.meta, _ = im.newestMeta()

	// The format comes first, since a newer file need not pass any of the other tests.
	var want ledger
	if r, ok := im.ledgerUnder(v.meta.root); ok {
		if err := want.parse(r.body); err != nil {
			return err
		}
	}
	if v.meta.pages > uint64(len(im))/pageSize {
		return damagef("the file ends after %d of its %d pages", len(im)/pageSize, v.meta.pages)
	}
	var err error
	if v.seen, _, err = im.freelist(v.meta); err != nil {
		return err
	}
	if _, err := v.claim(v.meta.freelist); err != nil {
		return err
	}
	if err := v.walk(subtree{root: v.meta.root}, v.bucket); err != nil {
		return err
	}
	for id := uint64(2); id < v.meta.pages; id++ {
		if !v.seen.has(id) {
			return damagef("page %d is neither in use nor free", id)
		}
	}
	if v.found[ledgerTable].count != 1 || v.ledger.commit != v.meta.commit || !bytes.Equal(v.ledger.key, ledgerKey) {
		return damagef("the ledger of commit %d is missing", v.meta.commit)
	}
	for t := 1; t < tableCount; t++ {
		if v.found[t] != want.tables[t] {
			return damagef("the %d records of table %d are not the %d that were stored", v.found[t].count, t, want.tables[t].count)
		}
	}
	return nil
}

// claim returns a page that nothing else has claimed, which also rules out cycles.
func (v *verifier) claim(id uint64) (page, error) {
	p := v.page(id)
	if id < 2 || p == nil || id+p.span() > v.meta.pages {
		return nil, damagef("page %d has a bad header", id)
	}
	for n := id; n < id+p.span(); n++ {
		if v.seen.has(n) {
			return nil, damagef("page %d is used twice", n)
		}
		v.seen.add(n)
	}
	return p, nil
}

func (v *verifier) bucket(e element) error {
	tree, ok := e.bucket()
	if !ok || e.flags != bucketFlag || e.key[0] >= tableCount || tree.inline != nil && host.Uint64(e.value) != 0 {
		return damagef("the list of tables is malformed")
	}
	t := Table(e.key[0])
	return v.walk(tree, func(e element) error {
		r, ok := decode(e.key, e.value)
		if !ok || r.table != t || e.flags != 0 {
			return damagef("a record of table %d fails its checksum", t)
		}
		if v.found[t].add(r); t == ledgerTable {
			v.ledger = r
		}
		return nil
	})
}

// walk calls visit for each element of the leaves of tree, and checks that their keys ascend.
func (v *verifier) walk(tree subtree, visit func(element) error) error {
	var last []byte
	var descend func(p page, first []byte, depth int) error
	descend = func(p page, first []byte, depth int) error {
		kind, count := p.kind(), p.count()
		if kind != leafPage && kind != branchPage || depth > maxDepth || count == 0 && (depth > 0 || kind == branchPage) {
			return damagef("page %d has a bad header", p.id())
		}
		next := headerSize + count*elementSize
		for i := range count {
			e, ok := p.element(kind, i)
			// bbolt finds a page in its parent by the page's first key, so the two must be equal.
			if !ok || e.start != next || i == 0 && depth > 0 && !bytes.Equal(e.key, first) || bytes.Compare(e.key, last) <= 0 {
				return damagef("the keys of page %d are out of place", p.id())
			}
			next = e.end()
			if kind == leafPage {
				last = e.key
				if err := visit(e); err != nil {
					return err
				}
				continue
			}
			child, err := v.claim(e.child)
			if err == nil {
				err = descend(child, e.key, depth+1)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	if p := tree.inline; p != nil {
		if p.id() != 0 || p.kind() != leafPage {
			return damagef("an inline table has a bad header")
		}
		return descend(p, nil, 0)
	}
	root, err := v.claim(tree.root)
	if err != nil {
		return err
	}
	return descend(root, nil, 0)
}
