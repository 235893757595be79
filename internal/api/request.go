package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/edgegw/edgegw/internal/config"
	"github.com/edgegw/edgegw/internal/msgjson"
	"github.com/edgegw/edgegw/uplink"
)

// request is one exchange, with the limits that every route shares.
type request struct {
	*http.Request
	w      http.ResponseWriter
	server *Server
	query  url.Values
	// large says that the request holds one of the server's largeBodies.
	large bool
}

func refuse(code int, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

// check refuses a mistyped parameter, which would otherwise pass for a default.
func (r *request) check(method string, params []string) (err error) {
	if r.Method != method {
		r.w.Header().Set("Allow", method)
		return refuse(http.StatusMethodNotAllowed, "this path takes %s", method)
	}
	if r.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return refuse(http.StatusBadRequest, "%v; percent-encode each value", err)
	}
	for name, values := range r.query {
		if !slices.Contains(params, name) {
			return refuse(http.StatusBadRequest, "unknown parameter %.40q; this path takes %q", name, params)
		}
		if len(values) > 1 {
			return refuse(http.StatusBadRequest, "the parameter %s is given twice", name)
		}
	}
	return nil
}

// release gives back the request's place among largeBodies, if it has one.
func (r *request) release() {
	if r.large {
		r.large = false
		<-r.server.largeBodies
	}
}

// param parses a parameter, and returns def if it is absent.
func param[T any](r *request, name string, def T, parse func(string) (T, error)) (T, error) {
	if !r.query.Has(name) {
		return def, nil
	}
	v, err := parse(r.query.Get(name))
	if errors.Is(err, strconv.ErrSyntax) || errors.Is(err, strconv.ErrRange) {
		err = fmt.Errorf("%.40q is not a valid value", r.query.Get(name))
	}
	if err != nil {
		return v, refuse(http.StatusBadRequest, "%s: %v", name, err)
	}
	return v, nil
}

func parseWait(text string) (time.Duration, error) {
	wait, err := config.ParseDuration(text)
	if wait > MaxWait {
		err = fmt.Errorf("the limit is %v", config.Duration(MaxWait))
	}
	return wait, err
}

// waiting returns a context that ends after wait, when the client goes, and when
// the server closes, which is then its cause.
func (r *request) waiting(wait time.Duration) (context.Context, context.CancelFunc) {
	r.release() // a wait can last hours, and those that wait have small bodies
	ctx, abort := context.WithCancelCause(r.Context())
	unhook := context.AfterFunc(r.server.closing, func() { abort(uplink.ErrClosed) })
	ctx, cancel := context.WithTimeout(ctx, wait)
	return ctx, func() {
		unhook()
		cancel()
		abort(nil)
	}
}

// app names the app that the connecting user is, or returns "".
func (r *request) app() string {
	p, ok := r.Context().Value(peerKey{}).(*peer)
	if !ok {
		return ""
	}
	uid, err := p.uid()
	if err != nil {
		return ""
	}
	return r.server.Config().AppOf(uid)
}

// body reads at most limit bytes. The remedy ends the refusal of more.
func (r *request) body(limit int64, remedy string) ([]byte, error) {
	tooLarge := func() error {
		return refuse(http.StatusRequestEntityTooLarge, "too large: the limit is %d bytes; %s", limit, remedy)
	}
	if r.ContentLength > limit {
		return nil, tooLarge()
	}
	if r.ContentLength == 0 {
		return nil, nil
	}
	if r.ContentLength < 0 || r.ContentLength > smallBody {
		select {
		case r.server.largeBodies <- struct{}{}:
			r.large = true
		case <-time.After(transferTimeout):
			return nil, refuse(http.StatusServiceUnavailable, "the gateway is busy with other large requests; try again")
		}
	}
	// net/http lifts the deadline once the body has been read to its end.
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Now().Add(transferTimeout))
	data, err := io.ReadAll(io.LimitReader(r.Body, limit+1))
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "the body did not arrive whole within %v: %v", transferTimeout, err)
	}
	if int64(len(data)) > limit {
		return nil, tooLarge()
	}
	return data, nil
}

// decode reads a JSON body into v, which an empty body leaves as it is.
func decode[T any](r *request, v *T) error {
	data, err := r.body(jsonAllowance+2*int64(r.server.Config().Broker.MaxPacketSize), "send fewer messages at a time")
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))); len(data) == 0 {
		return err
	}
	if !utf8.Valid(data) { // the decoder would change the bytes in silence
		return refuse(http.StatusBadRequest, "the body is not UTF-8; put other bytes in payload_base64")
	}
	if err := checkShape(data); err != nil {
		return err
	}
	d := json.NewDecoder(bytes.NewReader(data))
	d.DisallowUnknownFields()
	if err = d.Decode(v); err == nil && d.InputOffset() < int64(len(data)) {
		err = errors.New("more follows the first object")
	}
	if err != nil {
		return refuse(http.StatusBadRequest, "the body is not the JSON that this path takes: %.200s", err)
	}
	return nil
}

// checkShape counts the messages before they are decoded, since each "{}" would
// grow from three bytes to hundreds.
func checkShape(data []byte) error {
	var shape struct{ Messages, Replies []struct{} }
	_ = json.Unmarshal(data, &shape) // the real decoding reports what is wrong
	if n := len(shape.Messages) + len(shape.Replies); n > MaxMessages {
		return refuse(http.StatusRequestEntityTooLarge, "too large: %d messages, and the limit is %d in a request", n, MaxMessages)
	}
	return nil
}

// begin starts an answer, which the client has transferTimeout to take.
func (r *request) begin(code int, contentType string) {
	control := http.NewResponseController(r.w)
	_ = control.SetWriteDeadline(time.Now().Add(transferTimeout))
	if r.ContentLength != 0 { // net/http reads what is left of a body before it answers
		_ = control.SetReadDeadline(time.Now().Add(transferTimeout))
	}
	if contentType != "" {
		r.w.Header().Set("Content-Type", contentType)
	}
	r.w.WriteHeader(code)
}

func (r *request) done(code int) error {
	r.begin(code, "")
	return nil
}

// answer returns nil even if the client has gone, since nobody is left to tell.
func answer[T any](r *request, code int, v T) error {
	r.begin(code, "application/json")
	_ = msgjson.NewEncoder(r.w).Encode(v)
	return nil
}

func (r *request) fail(err error) {
	e := asError(err)
	_ = answer(r, e.Code, e)
}
