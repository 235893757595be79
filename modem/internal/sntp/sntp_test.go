package sntp

import (
	"slices"
	"testing"
	"time"
)

func TestOnlyASynchronisedAnswerToThisQueryCounts(t *testing.T) {
	request := NewRequest()
	// Second 0 of the second era.
	answer := slices.Concat([]byte{4<<3 | 4, 2}, make([]byte, 22), request[40:], make([]byte, 16))
	if got, err := Time(request, answer); err != nil || !got.Equal(time.Date(2036, 2, 7, 6, 28, 16, 0, time.UTC)) {
		t.Errorf("got %v, %v", got, err)
	}
	for name, bad := range map[string][]byte{
		"short":           answer[:47],
		"an echo":         request,
		"unsynchronised":  slices.Concat([]byte{3<<6 | 4<<3 | 4}, answer[1:]),
		"kiss of death":   slices.Concat(answer[:1], []byte{0}, answer[2:]),
		"another query's": slices.Concat(answer[:24], NewRequest()[40:], answer[32:]),
	} {
		if got, err := Time(request, bad); err == nil {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
