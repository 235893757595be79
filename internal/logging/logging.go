// Package logging writes a log that is fit for flash: an error that repeats for
// a month costs a few dozen lines.
package logging

import (
	"context"
	"io"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A repeat's count is logged after firstWait, then after twice that, and so on.
	firstWait = time.Hour
	maxWait   = 24 * time.Hour
	// maxTracked bounds the table. Past it, records are told apart by their
	// message alone, of which the program has a fixed number.
	maxTracked = 128
	maxKey     = 512
)

// Log is the destination of a Logger whose level and format can change.
type Log struct {
	level slog.LevelVar
	json  atomic.Bool
	root  handler

	mu      sync.Mutex
	repeats map[string]*repeat
}

// repeat is a record that has been logged, and how often it came since.
type repeat struct {
	count int
	last  slog.Record
	to    handler
	wait  time.Duration
	timer *time.Timer
}

// New returns a Log that writes text to w, from level info.
func New(w io.Writer) *Log {
	l := &Log{repeats: map[string]*repeat{}}
	l.root = handler{log: l, text: slog.NewTextHandler(w, nil), json: slog.NewJSONHandler(w, nil)}
	return l
}

// Logger returns a logger that writes to l.
func (l *Log) Logger() *slog.Logger { return slog.New(l.root) }

// Set changes the level and the format. At debug level every repeat is logged.
func (l *Log) Set(level slog.Level, json bool) {
	l.level.Set(level)
	l.json.Store(json)
}

// Flush logs the counts that are outstanding, and forgets what has been seen.
func (l *Log) Flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.repeats {
		r.timer.Stop()
		r.report()
	}
	clear(l.repeats)
}

// repeated reports whether rec has been logged lately, and if so counts it.
func (l *Log) repeated(to handler, rec slog.Record) bool {
	key := rec.Message + to.identity
	rec.Attrs(func(a slog.Attr) bool {
		key += identity(a)
		return true
	})
	key = strings.Clone(key[:min(len(key), maxKey)])

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.repeats[key] == nil && len(l.repeats) >= maxTracked {
		key = rec.Message
	}
	if r := l.repeats[key]; r != nil {
		r.count, r.last, r.to = r.count+1, rec.Clone(), to
		return true
	}
	r := &repeat{wait: firstWait}
	r.timer = time.AfterFunc(r.wait, func() { l.expire(key, r) })
	l.repeats[key] = r
	return false
}

func (l *Log) expire(key string, r *repeat) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.repeats[key] != r:
	case r.count == 0:
		delete(l.repeats, key)
	default:
		r.report()
		r.wait = min(2*r.wait, maxWait)
		r.timer.Reset(r.wait)
	}
}

// report logs the last repeat, with its own time, and the count.
func (r *repeat) report() {
	if r.count > 0 {
		r.last.AddAttrs(slog.Int("repeated", r.count))
		_ = r.to.write(context.Background(), r.last)
	}
	r.count, r.last = 0, slog.Record{}
}

// port matches a TCP port, of which a failing connection has a new one each time.
var port = regexp.MustCompile(`:\d{4,5}\b`)

// identity is what an attribute adds to the sameness of records. Counts, waits
// and message IDs differ between repeats of one fault, and add nothing.
func identity(a slog.Attr) string {
	v := a.Value.Resolve()
	if k := v.Kind(); k != slog.KindString && k != slog.KindAny || a.Key == "id" {
		return ""
	}
	return "\x00" + port.ReplaceAllString(v.String(), "")
}

type handler struct {
	log        *Log
	text, json slog.Handler
	identity   string
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.log.level.Level()
}

func (h handler) Handle(ctx context.Context, rec slog.Record) error {
	if rec.Level >= slog.LevelWarn && !h.Enabled(ctx, slog.LevelDebug) && h.log.repeated(h, rec) {
		return nil
	}
	return h.write(ctx, rec)
}

func (h handler) write(ctx context.Context, rec slog.Record) error {
	if h.log.json.Load() {
		return h.json.Handle(ctx, rec)
	}
	return h.text.Handle(ctx, rec)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.text, h.json = h.text.WithAttrs(attrs), h.json.WithAttrs(attrs)
	for _, a := range attrs {
		h.identity += identity(a)
	}
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.text, h.json = h.text.WithGroup(name), h.json.WithGroup(name)
	return h
}
