package warden

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The functions here run in other processes, on the stacks below, unknown to
// the Go runtime. They may make raw system calls and touch the script. They
// must not allocate, store a pointer, panic or grow the stack.

// script is the memory that the supervisor shares with the warden and the command.
type script struct {
	spawn           step
	steps           [2][]step // before the launch request, and after it
	leftovers       []uintptr
	channel         uintptr
	name, childList uintptr
	mask            unix.Sigset_t

	// The command's results, which the supervisor reads after the warden's first report.
	listener int32 // read atomically while the command is still setting itself up
	reached  int   // how many steps have succeeded
	errno    syscall.Errno

	// The warden's result, which the supervisor reads after its last report.
	usage unix.Rusage

	// The children's variables, which would not fit a frame that cannot grow.
	command       uintptr
	value, status int32
	signals       uint64
	waits         [2]unix.PollFd
	pause         unix.Timespec
	action, old   sigaction
	buffer        [512]byte
	wardenStack   stack
	commandStack  stack
}

type sigaction struct{ handler, flags, restorer, mask uint64 }

type stack [4096]byte

// top leaves room for the arguments of the first call.
func (s *stack) top() uintptr { return (uintptr(unsafe.Pointer(s)) + unsafe.Sizeof(*s) - 64) &^ 15 }

const (
	// The first request is for the command. Each later one is a signal's number,
	// with or without relayedBit, or endRequest.
	launchRequest = 0x7f
	endRequest    = 0
	relayedBit    = 0x80

	sigsetSize     = 8
	lastSignal     = 64
	ignored        = 1 // SIG_IGN
	lastDescriptor = 1<<32 - 1
	anyChild       = ^uintptr(0)
	endedChildren  = ^uintptr(0) // RUSAGE_CHILDREN
	noDescriptor   = ^uintptr(0)
	currentFolder  = ^uintptr(-unix.AT_FDCWD - 1)
)

// clone makes a clone or clone3 call whose child runs entry. It returns the
// child's pid, or a negated errno. Naming entry in the assembly instead would
// go through a generated wrapper, which the race detector instruments.
func clone(trap, a1, a2 uintptr, entry func(*script), s *script) int

// sys returns a system call's result, or a negated errno.
//
//go:nosplit
//go:norace
func sys(trap, a1, a2, a3, a4 uintptr) int {
	result, _, errno := syscall.RawSyscall6(trap, a1, a2, a3, a4, 0, 0)
	if errno != 0 {
		return -int(errno)
	}
	return int(result)
}

//go:nosplit
//go:norace
func commandMain(s *script) {
	// Go's handlers must be gone before signals are unblocked. Ignored signals stay ignored.
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		if sys(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&s.action)), uintptr(unsafe.Pointer(&s.old)), sigsetSize) == 0 &&
			s.old.handler == ignored {
			sys(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&s.old)), 0, sigsetSize)
		}
	}
	if s.perform(s.steps[0]) && sys(unix.SYS_RECVFROM, s.channel, uintptr(unsafe.Pointer(&s.buffer)), 1, unix.MSG_DONTWAIT) == 1 {
		s.perform(s.steps[1])
	}
	sys(unix.SYS_EXIT, 1, 0, 0, 0)
}

//go:nosplit
//go:norace
func (s *script) perform(steps []step) bool {
	for i := range steps {
		next := &steps[i]
		result := sys(next.trap, next.args[0], next.args[1], next.args[2], next.args[3])
		if result < 0 {
			s.errno = syscall.Errno(-result)
			return false
		}
		if s.reached++; next.trap == unix.SYS_SECCOMP {
			s.listener = int32(result)
		}
	}
	return true
}

//go:nosplit
//go:norace
func wardenMain(s *script) {
	sys(unix.SYS_PRCTL, unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0)
	sys(unix.SYS_PRCTL, unix.PR_SET_NAME, s.name, 0, 0)
	command := clone(s.spawn.trap, s.spawn.args[0], s.spawn.args[1], commandMain, s)
	// Holding none of the supervisor's descriptors is what lets us notice its death.
	sys(unix.SYS_CLOSE_RANGE, s.channel+1, lastDescriptor, unix.CLOSE_RANGE_UNSHARE, 0)
	sys(unix.SYS_CLOSE_RANGE, 0, s.channel-1, 0, 0)
	s.command, s.value = uintptr(command), int32(command)
	s.report()

	s.signals = 1 << (unix.SIGCHLD - 1)
	childSignals := sys(unix.SYS_SIGNALFD4, noDescriptor, uintptr(unsafe.Pointer(&s.signals)), sigsetSize, unix.SFD_NONBLOCK)
	s.waits[0] = unix.PollFd{Fd: int32(childSignals), Events: unix.POLLIN}
	s.waits[1] = unix.PollFd{Fd: int32(s.channel), Events: unix.POLLIN}
	for command > 0 && childSignals >= 0 && s.reap() && s.command != 0 {
		sys(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&s.waits)), 2, 0, 0)
		sys(unix.SYS_READ, uintptr(childSignals), uintptr(unsafe.Pointer(&s.buffer)), uintptr(len(s.buffer)), 0)
		if s.waits[1].Revents != 0 && !s.obey() {
			break
		}
	}
	s.endTree()
	sys(unix.SYS_GETRUSAGE, endedChildren, uintptr(unsafe.Pointer(&s.usage)), 0, 0)
	s.value = s.status
	if heard := s.report(); !heard {
		for _, folder := range s.leftovers {
			sys(unix.SYS_UNLINKAT, currentFolder, folder, unix.AT_REMOVEDIR, 0)
		}
	}
	sys(unix.SYS_EXIT, 0, 0, 0, 0)
}

//go:nosplit
//go:norace
func (s *script) report() bool {
	return sys(unix.SYS_SENDTO, s.channel, uintptr(unsafe.Pointer(&s.value)), 4, unix.MSG_NOSIGNAL) > 0
}

// reap collects the children that have ended, and reports whether any are left.
//
//go:nosplit
//go:norace
func (s *script) reap() bool {
	for {
		pid := sys(unix.SYS_WAIT4, anyChild, uintptr(unsafe.Pointer(&s.value)), unix.WNOHANG|unix.WUNTRACED|unix.WALL, 0)
		if pid <= 0 {
			return pid == 0
		}
		if uintptr(pid) == s.command {
			if stopped := s.value&0xff == 0x7f; stopped {
				s.report()
			} else {
				s.command, s.status = 0, s.value
			}
		}
	}
}

// obey carries out one request, and reports whether the run goes on.
//
//go:nosplit
//go:norace
func (s *script) obey() bool {
	orphaned := sys(unix.SYS_READ, s.channel, uintptr(unsafe.Pointer(&s.buffer)), 1, 0) != 1
	request := s.buffer[0]
	if orphaned || request == endRequest {
		return false
	}
	sig := uintptr(request &^ relayedBit)
	if request&relayedBit != 0 {
		// We are in the supervisor's process group with every signal blocked, so
		// one that was sent to the whole group is pending here.
		s.signals, s.pause.Nsec = 1<<((sig-1)%lastSignal), 0
		toGroup := sys(unix.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(&s.signals)), 0, uintptr(unsafe.Pointer(&s.pause)), sigsetSize) > 0
		if toGroup && sys(unix.SYS_GETPGID, s.command, 0, 0, 0) == sys(unix.SYS_GETPGID, 0, 0, 0, 0) {
			return true
		}
	}
	sys(unix.SYS_KILL, s.command, sig, 0, 0)
	return true
}

// endTree kills our children until none are left; each death hands us the next
// generation. Only we collect them, so a pid that we list cannot be reused.
// Collecting waits until the list stops growing: the dead then keep their
// slots, and a fork bomb runs out of them.
//
//go:nosplit
//go:norace
func (s *script) endTree() {
	for s.reap() {
		for before, now := -1, 0; now != before; {
			before, now = now, s.killChildren()
			s.pause.Nsec = 500_000
			sys(unix.SYS_PPOLL, 0, 0, uintptr(unsafe.Pointer(&s.pause)), 0)
		}
	}
}

//go:nosplit
//go:norace
func (s *script) killChildren() (count int) {
	list := uintptr(sys(unix.SYS_OPENAT, currentFolder, s.childList, unix.O_RDONLY, 0))
	for pid := uintptr(0); ; {
		n := sys(unix.SYS_READ, list, uintptr(unsafe.Pointer(&s.buffer)), uintptr(len(s.buffer)), 0)
		if n <= 0 {
			break
		}
		for i := 0; i < n && i < len(s.buffer); i++ {
			if digit := s.buffer[i] - '0'; digit <= 9 {
				pid = pid*10 + uintptr(digit)
			} else if pid != 0 {
				sys(unix.SYS_KILL, pid, uintptr(unix.SIGKILL), 0, 0)
				pid, count = 0, count+1
			}
		}
	}
	sys(unix.SYS_CLOSE, list, 0, 0, 0)
	return count
}
