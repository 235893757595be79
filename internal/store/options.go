package store

import "context"

// Step is a point in a commit at which a test can cut the power.
type Step int

const (
	// BeforeCommit comes before anything is written. An error rolls the transaction back.
	BeforeCommit Step = iota
	// AfterCommit comes after the last sync. An error is returned by Update, though the commit stands.
	AfterCommit
)

type options struct {
	hook   func(Step) error
	noSync bool
}

type optionsKey struct{}

func noHook(Step) error { return nil }

func optionsFrom(ctx context.Context) options {
	if o, ok := ctx.Value(optionsKey{}).(options); ok {
		return o
	}
	return options{hook: noHook}
}

// WithHook makes a store opened with the returned context call hook, on the committing goroutine,
// at each Step of every Update that changes something. It is for tests.
func WithHook(ctx context.Context, hook func(Step) error) context.Context {
	o := optionsFrom(ctx)
	o.hook = hook
	return context.WithValue(ctx, optionsKey{}, o)
}

// WithoutSync makes a store opened with the returned context skip its syncs, and so lose data in a power cut.
// It is for tests.
func WithoutSync(ctx context.Context) context.Context {
	o := optionsFrom(ctx)
	o.noSync = true
	return context.WithValue(ctx, optionsKey{}, o)
}
