package logging

import (
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAMonthOfOneErrorCostsFewLinesAndLosesNoCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		l := New(&out)
		const errors = 30 * 24 * 6
		for i := range errors {
			l.Logger().Warn("cannot connect", "attempt", i, "wait", time.Duration(i), "error", fmt.Errorf("read tcp 10.0.0.2:%d: reset", 40000+i))
			time.Sleep(10 * time.Minute)
		}
		l.Flush()
		total := 1
		for _, m := range regexp.MustCompile(`repeated=(\d+)`).FindAllStringSubmatch(out.String(), -1) {
			n, _ := strconv.Atoi(m[1])
			total += n
		}
		if lines := strings.Count(out.String(), "\n"); total != errors || lines > 40 {
			t.Errorf("%d lines account for %d of %d errors", lines, total, errors)
		}
	})
}

func TestWhatCountsAsARepeat(t *testing.T) {
	for name, c := range map[string]struct {
		log  func(*Log, *slog.Logger)
		want int
	}{
		"same":           {func(_ *Log, l *slog.Logger) { l.Error("x", "id", "1"); l.Error("x", "id", "2") }, 1},
		"another cause":  {func(_ *Log, l *slog.Logger) { l.Error("x", "error", "a"); l.Error("x", "error", "b") }, 2},
		"another source": {func(_ *Log, l *slog.Logger) { l.With("sub", "a1").Error("x"); l.With("sub", "a2").Error("x") }, 2},
		"events":         {func(_ *Log, l *slog.Logger) { l.Info("x"); l.Info("x"); l.Debug("hidden") }, 2},
		"at debug level": {func(log *Log, l *slog.Logger) { log.Set(slog.LevelDebug, true); l.Error("x"); l.Error("x") }, 2},
		"after a quiet hour": {func(_ *Log, l *slog.Logger) {
			l.Error("x")
			time.Sleep(firstWait + time.Second)
			l.Error("x")
		}, 2},
		"endless causes": {func(_ *Log, l *slog.Logger) {
			for i := range 10 * maxTracked {
				l.Error("x", "topic", strconv.Itoa(i))
			}
		}, maxTracked + 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			l := New(&out)
			c.log(l, l.Logger())
			if got := strings.Count(out.String(), "\n"); got != c.want {
				t.Errorf("%s: %d lines, want %d", name, got, c.want)
			}
		})
	}
}

func TestFormatChangesForLoggersThatExist(t *testing.T) {
	var out strings.Builder
	l := New(&out)
	logger := l.Logger().With("part", "modem")
	l.Set(slog.LevelInfo, true)
	logger.Info("two\nlines")
	if !strings.HasSuffix(out.String(), `"msg":"two\nlines","part":"modem"}`+"\n") {
		t.Error(out.String())
	}
}
