package edgegw

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/edgegw/edgegw/internal/config"
	"github.com/edgegw/edgegw/internal/exechandler"
)

// handlers keeps the file's exec programs attached to their subscriptions.
// Gateway.mu guards it.
type handlers struct {
	g        *Gateway
	attached map[string]attachment
	// secretEnv only grows: a password that a reload stops using is still one.
	secretEnv []string
}

type attachment struct {
	program exechandler.Program
	detach  func()
}

// systemdEnv is what the service manager meant for the gateway alone.
var systemdEnv = []string{"NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES", "CREDENTIALS_DIRECTORY"}

// programs returns what cfg runs, by subscription.
func (h *handlers) programs(cfg *config.Config) map[string]exechandler.Program {
	if h.g.opts.Passive {
		return nil
	}
	h.secretEnv = slices.Compact(slices.Sorted(slices.Values(append(h.secretEnv, cfg.SecretEnv...))))
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(h.secretEnv, name) || slices.Contains(systemdEnv, name)
	})
	env = append(env, config.FileVariable+"="+cfg.File) // so that a handler's "edgegw pub" finds this gateway
	programs := map[string]exechandler.Program{}
	for _, s := range cfg.Subscriptions {
		if len(s.Exec) > 0 {
			programs[s.Name] = exechandler.Program{
				Argv:  s.Exec,
				Dir:   filepath.Dir(cfg.File),
				Env:   append(slices.Clip(env), "EDGEGW_SUBSCRIPTION="+s.Name),
				Batch: s.Batch != nil,
				// A reply that was cut here cannot fit a packet, so it becomes a
				// dead letter rather than pass for whole.
				MaxOutput: int(cfg.Broker.MaxPacketSize),
			}
		}
	}
	return programs
}

// detachChanged keeps an old program from getting the messages of a new filter.
func (h *handlers) detachChanged(cfg *config.Config) {
	programs := h.programs(cfg)
	for name, a := range h.attached {
		if !reflect.DeepEqual(a.program, programs[name]) {
			a.detach()
			delete(h.attached, name)
		}
	}
}

func (h *handlers) attach(cfg *config.Config) error {
	for name, program := range h.programs(cfg) {
		if _, ok := h.attached[name]; ok {
			continue
		}
		detach, err := h.g.client.Subscribe(name, program.Handle)
		if err != nil {
			return fmt.Errorf("subscription %q: %w", name, err)
		}
		h.attached[name] = attachment{program, detach}
	}
	return nil
}
