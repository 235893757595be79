package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/edgegw/edgegw/internal/config"
	"github.com/edgegw/edgegw/internal/private"
	"github.com/edgegw/edgegw/internal/topic"
	"github.com/edgegw/edgegw/uplink"
)

const (
	// pollEvery is how often a trial looks at the connection.
	pollEvery = 100 * time.Millisecond
	// retryEvery spaces the attempts at a step that failed.
	retryEvery = 5 * time.Second
)

// Runner takes configs from the broker, one at a time: the next waits in the inbox
// until the trial before it has ended.
type Runner struct {
	Keeper *Keeper
	Client *uplink.Client
	Logger *slog.Logger
	// Source is what Keeper.Load is given.
	Source config.Source
	// Config returns what is in force.
	Config func() *config.Config
	// Apply puts in force what Keeper.Load returns, or on an error changes nothing.
	Apply func(ctx context.Context) error

	// behind says that a config which failed its trial is still in force.
	behind bool
}

// Run works until ctx ends. A trial that it leaves goes on at the next start. It
// learns from changed that the config may have.
func (r *Runner) Run(ctx context.Context, changed <-chan struct{}) {
	for ctx.Err() == nil {
		var err error
		switch s := r.Keeper.current(); {
		case r.Config().RemoteConfig.Topic == "":
			_ = r.Client.Trial(ctx, private.Key{}, false) // or else at the next change or start
			select {
			case <-ctx.Done():
			case <-changed:
			}
		case r.behind:
			err = r.restore(ctx)
		case s.Owed != nil:
			err = r.answer(ctx, s)
		case s.Trial != nil:
			r.watch(ctx, s.Trial)
		default:
			err = r.receive(ctx)
		}
		if err != nil && ctx.Err() == nil && r.Config().RemoteConfig.Topic != "" {
			r.Logger.Warn("remote config is held up, and will be tried again", "error", err)
			pause(ctx, retryEvery)
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// receive waits for a config, and puts it on trial if it deserves one.
func (r *Runner) receive(ctx context.Context) error {
	if err := r.Client.Trial(ctx, private.Key{}, false); err != nil {
		return err
	}
	d, err := r.Client.Pull(ctx, private.RemoteConfig)
	if err != nil {
		return err
	}
	status, err := r.Client.Status(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	// Before the trial is on flash, so that no start can find it without this.
	if err := r.Client.Trial(context.WithoutCancel(ctx), private.Key{}, true); err != nil {
		return err
	}
	started := r.consider(d.Message, status)
	// A reconnect waits for this ack. If it is lost, the config comes again as a repeat.
	err = r.Client.Ack(context.WithoutCancel(ctx), d.Token)
	if !started {
		return err
	}
	r.Logger.Info("a remote config goes on trial", "id", ID(d.Payload), "confirm_within", r.Config().RemoteConfig.ConfirmWithin.String())
	if err := r.Apply(ctx); err != nil && ctx.Err() == nil {
		r.end(Rejected, brief(err))
	}
	return nil
}

// consider records what is to become of m, and reports whether that is a trial.
func (r *Runner) consider(m uplink.Message, status uplink.Status) bool {
	cfg, s, id := r.Config(), r.Keeper.current(), ID(m.Payload)
	to := asker{m.Topic + "/result", m.CorrelationData}
	if topic.CheckName(m.ResponseTopic) == nil {
		to.Topic = m.ResponseTopic
	}
	switch s.judge(m.Payload, m.Retain, bytes.Equal(cfg.Overlay, m.Payload)) {
	case ignore:
		r.Logger.Debug("a remote config is empty, or a retained copy of a known one", "id", id)
		return false
	case repeatResult:
		before, _ := s.resultOf(id)
		r.Keeper.impose(s.with(before, to))
		return false
	}
	_, err := layOver(cfg, r.Source, m.Payload, false)
	if err == nil {
		next := s
		next.Trial = &trial{Text: m.Payload, Asker: to, Rounds: 1}
		for name, sub := range status.Subscriptions {
			if !sub.Subscribed && name != private.RemoteConfig {
				next.Trial.Excused = append(next.Trial.Excused, name)
			}
		}
		err = r.Keeper.save(next)
	}
	if err != nil {
		r.Keeper.impose(s.with(Result{id, Rejected, brief(err)}, to))
	}
	return err == nil
}

// watch follows a trial for one round, which has been charged, and charges the next.
func (r *Runner) watch(ctx context.Context, t *trial) {
	within := r.Config().RemoteConfig.ConfirmWithin
	round, cancel := context.WithTimeout(ctx, time.Duration(within)/rounds)
	defer cancel()
	first, _ := r.Client.Status(ctx)
	if !first.Connected {
		_ = r.Client.Flush(ctx) // neither the backoff nor the schedule may use up the trial
	}
	obstacle := "there was no time to try"
	for ; round.Err() == nil; pause(round, pollEvery) {
		if s := r.Keeper.current(); s.Trial == nil || r.Config().RemoteConfig.Topic == "" {
			return // taken away on the box
		}
		if !bytes.Equal(r.Config().Overlay, t.Text) {
			r.end(RolledBack, "it no longer fits the local file")
			return
		}
		if obstacle = r.obstacle(ctx, t, first.Connections); obstacle != "" {
			continue
		}
		r.end(Confirmed, "")
		return
	}
	switch s := r.Keeper.current(); {
	case ctx.Err() != nil || s.Trial == nil:
	case s.Trial.Rounds >= rounds:
		r.end(RolledBack, brief(fmt.Errorf("the broker was not reached within %v: %s", within, obstacle)))
	default:
		if err := r.Keeper.save(s.charged()); err != nil {
			r.end(RolledBack, brief(err))
		}
	}
}

// obstacle says what keeps t from being confirmed, or is empty. A connection that
// has come and gone counts, as one under a schedule does.
func (r *Runner) obstacle(ctx context.Context, t *trial, connections int) string {
	st, err := r.Client.Status(ctx)
	switch {
	case err != nil:
		return err.Error()
	case st.Connected || st.Connections > connections:
	case st.LastError != nil && st.Stage != uplink.StageLink:
		return st.LastError.Cause
	default:
		return "it got as far as the stage " + string(st.Stage)
	}
	// The queues of the first answer may be from before that connection.
	if st, err = r.Client.Status(ctx); err != nil {
		return err.Error()
	}
	for name, sub := range st.Subscriptions {
		if !sub.Subscribed && !slices.Contains(t.Excused, name) {
			return fmt.Sprintf("it did not grant the subscription %q", name)
		}
	}
	return ""
}

// end ends the trial. A config that a restart would not find confirmed is rolled back.
func (r *Runner) end(result, reason string) {
	s := r.Keeper.current()
	if s.Trial == nil {
		return
	}
	if result == Confirmed {
		err := r.Keeper.save(s.ended(Confirmed, ""))
		if err == nil {
			return
		}
		result, reason = RolledBack, brief(err)
	}
	r.Keeper.impose(s.ended(result, reason))
	r.behind = bytes.Equal(r.Config().Overlay, s.Trial.Text)
}

// restore puts in force what was before a trial that failed.
func (r *Runner) restore(ctx context.Context) error {
	if err := r.Apply(ctx); err != nil {
		return err
	}
	r.behind = false
	return r.Client.Flush(ctx)
}

// answer queues the latest result.
func (r *Runner) answer(ctx context.Context, s state) error {
	for _, result := range s.Results[max(len(s.Results)-1, 0):] {
		payload, err := json.Marshal(struct {
			ClientID string `json:"client_id"`
			Result
		}{r.Client.ClientID(), result})
		if err != nil {
			return err
		}
		m := uplink.Message{Topic: s.Owed.Topic, Payload: payload, CorrelationData: s.Owed.Correlation}
		if _, err := r.Client.Session(private.Key{}).Announce(ctx, m, true, 0); err != nil {
			// A result that finds no room must not keep out the config that would make some.
			if ctx.Err() != nil {
				return err
			}
			r.Logger.Warn("the result of a remote config cannot be published", "error", err)
		}
		if result.Result == Confirmed {
			r.Logger.Info("a remote config is confirmed", "id", result.ID)
		} else {
			r.Logger.Warn("a remote config has failed", "id", result.ID, "result", result.Result, "error", result.Error)
		}
	}
	s.Owed = nil
	r.Keeper.impose(s)
	return nil
}
