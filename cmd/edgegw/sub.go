package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgegw/edgegw/internal/api"
	"github.com/edgegw/edgegw/internal/msgjson"
)

type subOptions struct {
	count int
	wait  durationFlag
	json  bool
}

func (c *cli) subCommand() *cobra.Command {
	var o subOptions
	cmd := &cobra.Command{
		Use:   "sub NAME",
		Short: "Print the messages of a subscription",
		Long: `Print each payload of a subscription on a line, and acknowledge it after the write.
NAME is one of the config's subscriptions that has no exec.`,
		Example: `  edgegw sub commands
  edgegw sub commands -C 1 -W 30 --json`,
		Args: takes("the name of a subscription"),
		RunE: c.withGateway(func(cmd *cobra.Command, gw api.Client, args []string) error {
			if cmd.Flags().Changed("count") && o.count < 1 {
				return usagef("-C must be at least 1")
			}
			if !cmd.Flags().Changed("wait") {
				o.wait = -1
			}
			// With SIGPIPE caught, a closed stdout is an error that can be answered with a nack.
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
			defer stop()
			context.AfterFunc(ctx, stop) // a second signal ends a write that is stuck
			return c.sub(ctx, gw, args[0], o)
		}),
	}
	cmd.Flags().IntVarP(&o.count, "count", "C", 0, "stop after `COUNT` messages; a batch is never split")
	cmd.Flags().VarP(&o.wait, "wait", "W", "stop after `SECONDS`, and fail if COUNT was not reached")
	cmd.Flags().BoolVar(&o.json, "json", false, "print each message as JSON, with its ID, topic and time")
	return cmd
}

func (c *cli) sub(ctx context.Context, gw api.Client, name string, o subOptions) error {
	deadline := time.Now().Add(time.Duration(o.wait))
	for printed := 0; o.count == 0 || printed < o.count; {
		// The gateway ends the wait, so no delivery is cut off on its way here.
		wait := time.Hour
		if o.wait >= 0 {
			wait = max(min(wait, time.Until(deadline)), 0)
		}
		d, err := gw.Pull(ctx, name, wait)
		if d != nil && err == nil {
			err = c.printDelivery(context.WithoutCancel(ctx), gw, d, o.json)
			printed += len(d.Messages)
		}
		// -W 0 takes all that is ready.
		late := o.wait >= 0 && !time.Now().Before(deadline) && (o.wait > 0 || d == nil)
		switch {
		case err != nil && !errors.Is(err, context.Canceled):
			return err
		case ctx.Err() == nil && !late:
		case printed < o.count:
			return fmt.Errorf("stopped waiting after %d of %d messages", printed, o.count)
		default:
			return nil
		}
	}
	return nil
}

// printDelivery settles d by whether it could be written.
func (c *cli) printDelivery(ctx context.Context, gw api.Client, d *api.Delivery, asJSON bool) error {
	var out bytes.Buffer
	for _, m := range d.Messages {
		if !asJSON {
			out.Write(m.Bytes())
			out.WriteByte('\n')
		} else if err := msgjson.NewEncoder(&out).Encode(m); err != nil {
			return err
		}
	}
	if _, err := out.WriteTo(c.stdout); err != nil {
		return errors.Join(fmt.Errorf("%w; the message was not acknowledged", err), gw.Nack(ctx, d.Token, "edgegw sub: "+err.Error()))
	}
	err := gw.Ack(ctx, d.Token)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == http.StatusConflict {
		fmt.Fprintln(c.stderr, "edgegw: the write took longer than the subscription's timeout, so the message may come again")
		return nil
	}
	return err
}
