package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
)

const (
	newSuffix  = ".new"
	batchBytes = 256 << 10
	batchSteps = 512 // each may hold a different page in memory
)

// A builder fills a new file through a series of small transactions, so that memory stays bounded.
// Errors stick, as in a Tx.
type builder struct {
	ctx   context.Context
	tx    *Tx
	steps int
}

// next returns the transaction for one more small step. It ends the life of slices that an earlier one returned.
func (b *builder) next() *Tx {
	if b.steps++; b.steps >= batchSteps || b.tx.put >= batchBytes {
		b.flush()
	}
	return b.tx
}

func (b *builder) flush() {
	tx := b.tx
	if tx.fail(b.ctx.Err()); tx.err == nil && tx.Dirty() {
		tx.commit()
	}
	if tx.end(); tx.err == nil {
		tx.begin(tx.file)
	}
	b.steps = 0
}

// replace makes a new file with fill and puts it in the store's place. A power cut leaves the old file or the new one.
func (db *DB) replace(ctx context.Context, fill func(*builder) error) error {
	temp := db.path + newSuffix
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	defer os.Remove(temp)
	f, err := openFile(temp, true)
	if err != nil {
		return classify(err)
	}
	b := &builder{ctx: ctx, tx: &f.tx}
	b.tx.begin(f)
	b.tx.ledger, b.tx.hasLedger, b.tx.changes = ledger{}, true, 1 // the first commit writes an empty ledger
	b.tx.fail(fill(b))
	b.flush()
	b.tx.end()
	if err = b.tx.err; err == nil && !db.noSync {
		err = f.fd.Sync()
	}
	if err = errors.Join(err, f.close()); err == nil {
		err = os.Rename(temp, db.path)
	}
	if err == nil && !db.noSync {
		err = db.dir.Sync()
	}
	return classify(err)
}
