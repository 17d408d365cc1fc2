// Package broker is the guard that needs no root.
//
// Landlock lets the command read and execute, and change nothing. A seccomp
// filter hands each change to the broker, which asks the policy, records a
// denial, and otherwise performs the call itself.
//
// The caller can rewrite its memory and swap its descriptors at any moment.
// So a handler copies each argument once, pins what it names, judges what it
// pinned and acts on that. It lets the kernel proceed with the original call
// only where any arguments would be safe.
package broker

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"enforce/internal/origin"
	"enforce/internal/proc"
	"enforce/internal/refusal"
	"enforce/landlock"
	"enforce/policy"
)

// WhyPath is a file that exists only inside a run. It reads as the run's latest denials.
// Under any Duty, openat2 opens it when given WhyFolder, which is no descriptor.
const (
	WhyPath   = "/dev/enforce/why"
	WhyFolder = -0x776879
)

// Observer hears what happens in a run. Its methods are called with the
// supervisor's own credentials, from any goroutine, while the caller waits.
type Observer interface {
	Denied(refusal.Denial)
	Listening(port uint16)
	// Why returns the text of WhyPath.
	Why() string
	// Failed says that the broker cannot go on, and the run must end.
	Failed(error)
}

// Config is what a Broker needs to serve one run.
type Config struct {
	Rules    *policy.Rules
	Origins  *origin.Tracker
	Observer Observer
	User     *syscall.Credential // the command's identity, if it is not ours
	// Streams are the descriptors that the command starts with. Terminals among them are its own.
	Streams []int
	Duty    Duty
	Hooks   Hooks // needed from the Duty Changes on
}

// Broker answers the system calls of one run.
type Broker struct {
	Config

	handlers   *table
	uid        int
	root       int    // the open root folder
	ownFiles   int    // the open /proc/self/fd
	dead       int    // a descriptor on which every brokered operation fails
	procDevice uint64 // the file system mounted on /proc
	terminals  []uint64

	serving  chan struct{} // closed once the next three are set, or never will be
	listener int
	ruleset  *landlock.Ruleset
	warden   proc.PID
	pool     pool

	// names keeps a name from changing its type while a rename or a bind relies on it.
	names sync.RWMutex
	// marking keeps two threads from being given the same number.
	marking sync.Mutex
	// narrowed is the thread that has just been given a loopback address for a wildcard, and does not listen yet.
	narrowed atomic.Uint32
	// narrowing is when that last began and ended, in Unix nanoseconds.
	narrowing [2]atomic.Int64
	owned     registry
	ipc       ipcObjects
}

// New prepares a broker, so that it is ready by the time the command starts.
func New(config Config) (*Broker, error) {
	if err := checkMachine(); err != nil {
		return nil, err
	}
	b := &Broker{
		Config: config, handlers: handlers().cut(config.Duty), uid: os.Geteuid(), listener: -1,
		serving: make(chan struct{}), pool: pool{workers: map[*worker]bool{}},
	}
	if config.User != nil {
		b.uid = int(config.User.Uid)
	}
	var errs [4]error
	var stat unix.Stat_t
	b.root, errs[0] = unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	b.ownFiles, errs[1] = unix.Open("/proc/self/fd", unix.O_PATH|unix.O_CLOEXEC, 0)
	b.dead, errs[2] = unix.Eventfd(0, unix.EFD_CLOEXEC)
	errs[3] = unix.Fstat(b.ownFiles, &stat)
	if err := errors.Join(errs[:]...); err != nil {
		closeAll(b.root, b.ownFiles, b.dead)
		return nil, fmt.Errorf("preparing the broker: %w", err)
	}
	b.procDevice = stat.Dev
	for _, fd := range config.Streams {
		if device, err := unix.IoctlGetUint32(fd, unix.TIOCGDEV); err == nil {
			b.terminals = append(b.terminals, uint64(device))
		}
	}
	b.addWorker()
	return b, nil
}

func checkMachine() error {
	if self, err := os.Readlink("/proc/self"); err != nil || self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc does not show this process; mount a /proc of this pid namespace")
	}
	scope, _ := proc.ReadTable("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	if level := strings.TrimSpace(string(scope)); level == "3" || level == "2" && os.Geteuid() != 0 {
		return fmt.Errorf("kernel.yama.ptrace_scope is %s, so the broker cannot read the command's calls; set it to 1", level)
	}
	return nil
}

// Serve starts answering. The broker owns the listener from here on.
func (b *Broker) Serve(listener int, ruleset *landlock.Ruleset, warden proc.PID) {
	// Hands the processor straight over between caller and broker, from Linux 6.6.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	b.listener, b.ruleset, b.warden = listener, ruleset, warden
	close(b.serving)
}

// Close ends the workers, and removes the System V objects that the run made.
func (b *Broker) Close() {
	b.pool.close(func() {
		if b.listener < 0 {
			close(b.serving)
		} else {
			// An older kernel leaves a receive waiting for ever. Woken, it restarts on the dead descriptor.
			_ = unix.Dup3(b.dead, b.listener, unix.O_CLOEXEC)
		}
	})
	closeAll(b.listener, b.root, b.ownFiles, b.dead)
	b.owned.close()
	b.ipc.removeAll()
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}
