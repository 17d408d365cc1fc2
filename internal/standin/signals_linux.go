// Package standin makes the supervisor look like the command to whoever started
// it: signals pass through, it stops when the command does, and the command
// inherits what it would have.
//
// Both stay in the caller's process group, so the terminal and a pipeline work untouched.
package standin

import (
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
	"enforce/internal/warden"
)

var relayed = []syscall.Signal{
	unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGTSTP, unix.SIGCONT, unix.SIGUSR1, unix.SIGUSR2,
	unix.SIGWINCH, unix.SIGALRM, unix.SIGABRT, unix.SIGVTALRM, unix.SIGIO, unix.SIGPWR,
}

const (
	moment                      = 20 * time.Millisecond
	firstRealTime, lastRealTime = 34, 64
)

// Relay passes this process's signals to a command. A process can have only one.
type Relay struct {
	limited bool
	signals *os.File
	stops   chan syscall.Signal
	done    chan struct{}
}

// Catch starts holding signals back for the command. In a limited run, no
// process may go on while the supervisor, which measures them, is stopped.
func Catch(limited bool) (*Relay, error) {
	signals := slices.Clone(relayed)
	for sig := syscall.Signal(firstRealTime); sig <= lastRealTime; sig++ {
		signals = append(signals, sig)
	}
	if limited {
		signals = append(signals, unix.SIGTTIN, unix.SIGTTOU)
	}
	caught, err := catch(signals)
	return &Relay{limited, caught, make(chan syscall.Signal, 1), make(chan struct{})}, err
}

// Stopped tells the relay that a signal has stopped the command.
func (r *Relay) Stopped(sig syscall.Signal) {
	select {
	case r.stops <- sig:
	default:
	}
}

// Close ends Run. Signals stay caught, since one more must not cost the log its last event.
func (r *Relay) Close() {
	close(r.done)
	if r.limited {
		swapAction(unix.SIGTTOU, &action{handler: ignore}) // or writing the summary from the background would spin
	}
}

// Run relays until Close. It stops this process inside quietly, which must hold off work
// on shared files, and calls hurry when a signal asks for the end.
func (r *Relay) Run(w *warden.Warden, quietly func(func()), hurry func()) {
	var asked syscall.Signal // the stop signal that we got, if any
	var mirror <-chan time.Time
	reason, received := unix.SIGSTOP, make(chan syscall.Signal)
	go func() {
		for number := []byte{0}; ; received <- syscall.Signal(number[0]) {
			if _, err := r.signals.Read(number); err != nil {
				return
			}
		}
	}()
	for {
		select {
		case <-r.done:
			return
		case sig := <-received:
			// Whatever matches us by name matches the warden too, and would pass for a signal to the
			// group. Better to deliver SIGTERM twice than to lose it.
			w.Signal(sig, sig != unix.SIGTERM)
			switch sig {
			case unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU:
				asked, mirror = sig, time.After(moment)
			case unix.SIGTERM, unix.SIGHUP:
				hurry()
			}
		case reason = <-r.stops:
			// Ctrl-Z reaches us and the command at once. Wait, so that our copy is not taken for a second one.
			mirror = time.After(moment)
		case <-mirror:
			// Unasked, follow only on a terminal, where somebody can continue us, and never past a limit:
			// a command can arrange to wake itself.
			if stat, _ := w.Command.Stat(); stat.Stopped && (asked != 0 || stat.Terminal != 0 && !r.limited) {
				quietly(func() { r.suspend(w, reason) })
				asked = 0
			}
		}
	}
}

// suspend stops this process with the command's signal, and returns when it is continued.
func (r *Relay) suspend(w *warden.Warden, sig syscall.Signal) {
	var paused []proc.PID
	if r.limited {
		for pid, stat := range w.PID.Descendants() {
			if !stat.Stopped && unix.Kill(int(pid), unix.SIGSTOP) == nil {
				paused = append(paused, pid)
			}
		}
	}
	raise(sig)
	for pid, stat := range w.PID.Descendants() {
		if stat.Stopped && (pid == w.Command || slices.Contains(paused, pid)) {
			_ = unix.Kill(int(pid), unix.SIGCONT) // it may have been killed meanwhile
		}
	}
}

// EndLike ends this process with SIGINT, if that is what ended the command. A
// shell takes any other ending as a sign that Ctrl-C was dealt with, and goes on
// with its loop or script. A session's leader has no such shell above it.
func EndLike(commandSignal int) {
	if session, _ := unix.Getsid(0); commandSignal == int(unix.SIGINT) && session != os.Getpid() {
		raise(unix.SIGINT)
	}
}

// raise takes the signal's default action, here and now.
func raise(sig syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	caught := swapAction(sig, &action{})
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig) // cannot fail for this thread
	swapAction(sig, &caught)
}
