// Package standin makes the supervisor look like the command to whoever started
// it: signals pass through, it stops when the command does, and the command
// inherits what it would have.
//
// Both stay in the caller's process group, so the terminal and a pipeline work untouched.
package standin

import (
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
	"enforce/internal/warden"
)

var usualSignals = []syscall.Signal{
	unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGTSTP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH,
}

// rareSignals are caught once the run has lasted a moment, since catching each delays a short one.
var rareSignals = []syscall.Signal{unix.SIGALRM, unix.SIGABRT, unix.SIGCONT, unix.SIGVTALRM, unix.SIGXCPU, unix.SIGXFSZ, unix.SIGIO, unix.SIGPWR}

const (
	moment                      = 20 * time.Millisecond
	firstRealTime, lastRealTime = 34, 64
)

// Relay passes this process's signals to a command.
type Relay struct {
	limited bool
	signals chan os.Signal
	stops   chan syscall.Signal
	ready   chan struct{}
	done    chan struct{}
}

// Catch starts holding signals back for the command. In a limited run, no
// process may go on while the supervisor, which measures them, is stopped.
func Catch(limited bool) *Relay {
	r := &Relay{limited, make(chan os.Signal, 64), make(chan syscall.Signal, 1), make(chan struct{}), make(chan struct{})}
	go func() {
		defer close(r.ready)
		r.catch(usualSignals...)
		if limited {
			r.catch(unix.SIGTTIN, unix.SIGTTOU, unix.SIGPIPE)
		}
	}()
	return r
}

// catch leaves ignored signals alone, so that the command inherits that, as under nohup.
func (r *Relay) catch(signals ...syscall.Signal) {
	for _, sig := range signals {
		if swapAction(sig, nil).handler != ignore {
			signal.Notify(r.signals, sig)
		}
	}
}

// Ready waits until no signal can be lost.
func (r *Relay) Ready() { <-r.ready }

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
		signal.Ignore(unix.SIGTTOU) // or writing the summary from the background would spin
	}
}

// Run relays until Close. It stops this process inside quietly, which must hold off work on shared files.
func (r *Relay) Run(w *warden.Warden, quietly func(func())) {
	var asked syscall.Signal // the stop signal that we got, if any
	var mirror <-chan time.Time
	reason, settled := unix.SIGSTOP, time.After(moment)
	for {
		select {
		case <-r.done:
			return
		case <-settled:
			r.catch(rareSignals...)
			for sig := syscall.Signal(firstRealTime); sig <= lastRealTime; sig++ {
				r.catch(sig)
			}
		case received := <-r.signals:
			sig, _ := received.(syscall.Signal)
			if sig == unix.SIGPIPE { // our own write, for the output limit
				continue
			}
			// Whatever matches us by name matches the warden too, and would pass for a signal to the
			// group. Better to deliver SIGTERM twice than to lose it.
			w.Signal(sig, sig != unix.SIGTERM)
			if slices.Contains([]syscall.Signal{unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU}, sig) {
				asked, mirror = sig, time.After(moment)
			}
		case reason = <-r.stops:
			// Ctrl-Z reaches us and the command at once. Wait, so that our copy is not taken for a second one.
			mirror = time.After(moment)
		case <-mirror:
			// With no terminal and no request, nobody would continue us, and a command could stop its own limits.
			if stat, _ := w.Command.Stat(); stat.Stopped && (asked != 0 || stat.Terminal != 0) {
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
	// Go cannot give a caught stop signal its default action back.
	runtime.LockOSThread()
	caught := swapAction(sig, &action{})
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig) // cannot fail for this thread
	swapAction(sig, &caught)
	runtime.UnlockOSThread()
	for pid, stat := range w.PID.Descendants() {
		if stat.Stopped && (pid == w.Command || slices.Contains(paused, pid)) {
			_ = unix.Kill(int(pid), unix.SIGCONT) // it may have been killed meanwhile
		}
	}
}

// action is the kernel's struct sigaction. Its zero value is the default action.
type action struct {
	handler uint64
	rest    [3]uint64
}

const ignore = 1 // SIG_IGN

// swapAction sets a signal's action, unless next is nil, and returns the one before.
func swapAction(sig syscall.Signal, next *action) (before action) {
	const sigsetSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(&before)), sigsetSize, 0, 0)
	return before
}
