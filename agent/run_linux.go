package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

// Run is the whole life of a service process. It reloads on SIGHUP, stops on
// SIGTERM or SIGINT, stops for a restart on SIGUSR1, and keeps systemd informed.
func Run(ctx context.Context, config Config, messages io.Writer) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGHUP, unix.SIGTERM, unix.SIGINT, unix.SIGUSR1)
	defer signal.Stop(signals)
	s, err := Start(config, messages)
	if err != nil {
		return err
	}
	notify := func(state string) error {
		_, err := daemon.SdNotify(false, state)
		return err
	}
	for {
		if err = notify(daemon.SdNotifyReady + "\nSTATUS=" + s.Offer()); err != nil {
			return errors.Join(fmt.Errorf("telling systemd: %w", err), s.Close(false))
		}
		var received os.Signal
		select {
		case received = <-signals:
		case <-ctx.Done():
		}
		if received != unix.SIGHUP {
			_ = notify(daemon.SdNotifyStopping) // it sees us end anyway
			return s.Close(received == unix.SIGUSR1)
		}
		_ = notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec()) // the next one fails too
		s.Reload()
	}
}
