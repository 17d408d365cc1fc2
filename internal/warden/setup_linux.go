package warden

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Setup describes the command and its boundary.
type Setup struct {
	Path      string
	Args, Env []string
	Dir       string // empty to stay in ours
	// Files maps each descriptor of the command to one of ours. It gets no other.
	Files   map[int]int
	User    *syscall.Credential // nil to keep ours
	Rlimits map[int]unix.Rlimit

	CgroupFolder int   // an open cgroup v2 to start in, or -1
	CgroupTasks  []int // the open member lists of further cgroups to join
	// Leftovers are folders to remove, if they are empty, when the supervisor dies.
	Leftovers []string

	// Ruleset returns the Landlock ruleset. It is called while the command sets itself up.
	Ruleset func() (int, error)
	Filter  []unix.SockFilter
	// Pass is the unused fourth argument of the first execve. The filter must let
	// that call through, because nobody answers notifications yet.
	Pass uint64
}

// step is one system call of the command's set-up.
type step struct {
	what string
	trap uintptr
	args [4]uintptr
}

// scribe writes steps, and keeps the memory that they point to in place.
type scribe struct {
	pins  *runtime.Pinner
	steps []step
	err   error
}

func (w *scribe) call(what string, trap uintptr, args ...uintptr) {
	s := step{what: what, trap: trap}
	copy(s.args[:], args)
	w.steps = append(w.steps, s)
}

func address[T any](w *scribe, value *T) uintptr {
	w.pins.Pin(value)
	return uintptr(unsafe.Pointer(value))
}

func (w *scribe) text(s string) uintptr {
	bytes := append([]byte(s), 0)
	return address(w, &bytes[0])
}

func (w *scribe) texts(list []string) uintptr {
	if slices.ContainsFunc(list, func(s string) bool { return strings.ContainsRune(s, 0) }) {
		w.err = errors.New("an argument holds a NUL byte")
	}
	pointers := make([]uintptr, len(list)+1)
	next := w.text(strings.Join(list, "\x00"))
	for i, s := range list {
		pointers[i], next = next, next+uintptr(len(s))+1
	}
	return address(w, &pointers[0])
}

// newScript lists the command's set-up, in order.
func newScript(setup Setup, channel, supervisor int, pins *runtime.Pinner) (*script, error) {
	s := &script{channel: uintptr(channel), listener: -1, failedStep: -1}
	w := &scribe{pins: pins, steps: make([]step, 0, 72)}
	pins.Pin(s)

	for _, tasks := range setup.CgroupTasks {
		w.call("joining the cgroup", unix.SYS_WRITE, uintptr(tasks), w.text("0"), 1)
	}
	if setup.Dir != "" {
		w.call("entering "+setup.Dir, unix.SYS_CHDIR, w.text(setup.Dir))
	}
	w.dropPrivileges(setup.User)
	w.call("tying the command to its warden", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL))
	w.call("setting no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	// The table of descriptors is still the supervisor's, so the listener lands there.
	w.call("installing the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
		address(w, &unix.SockFprog{Len: uint16(len(setup.Filter)), Filter: &setup.Filter[0]}))
	// The ruleset's number comes over the channel, straight into the step that uses it.
	// If the supervisor dies or gives up instead, that step fails.
	const entering = "entering the Landlock ruleset"
	waits := &[2]unix.PollFd{{Fd: int32(channel), Events: unix.POLLIN}, {Fd: int32(supervisor), Events: unix.POLLIN}}
	w.call(entering, unix.SYS_PPOLL, address(w, waits), 2)
	receive := len(w.steps)
	w.call(entering, unix.SYS_RECVFROM, uintptr(channel), 0, 4, unix.MSG_DONTWAIT)
	w.call(entering, unix.SYS_LANDLOCK_RESTRICT_SELF, noDescriptor)
	w.arrangeFiles(setup.Files)
	for resource, limit := range setup.Rlimits {
		w.call("setting a resource limit", unix.SYS_PRLIMIT64, 0, uintptr(resource), address(w, &limit))
	}
	w.call("unblocking signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, address(w, &s.mask), 0, sigsetSize)
	w.call("", unix.SYS_EXECVE, w.text(setup.Path), w.texts(setup.Args), w.texts(setup.Env), uintptr(setup.Pass))

	s.steps = w.steps
	s.steps[receive].args[1] = address(w, &s.steps[receive+1].args[0])
	s.name, s.childList = w.text("warden"), w.text("/proc/thread-self/children")
	for _, folder := range setup.Leftovers {
		s.leftovers = append(s.leftovers, w.text(folder))
	}
	const shared = unix.CLONE_VM | unix.CLONE_VFORK | unix.CLONE_FILES
	s.spawn = step{trap: unix.SYS_CLONE, args: [4]uintptr{shared | uintptr(unix.SIGCHLD), s.commandStack.top()}}
	if setup.CgroupFolder >= 0 {
		// Containers often refuse clone3, so it is used only for what it alone can do.
		base := uintptr(unsafe.Pointer(&s.commandStack))
		args := &cloneArgs{
			flags: shared | unix.CLONE_INTO_CGROUP, exitSignal: uint64(unix.SIGCHLD), cgroup: uint64(setup.CgroupFolder),
			stack: uint64(base), stackSize: uint64(s.commandStack.top() - base),
		}
		s.spawn = step{trap: unix.SYS_CLONE3, args: [4]uintptr{address(w, args), unsafe.Sizeof(*args)}}
	}
	return s, w.err
}

// cloneArgs is the kernel's struct clone_args.
type cloneArgs struct{ flags, _, _, _, exitSignal, stack, stackSize, _, _, _, cgroup uint64 }

func (w *scribe) dropPrivileges(user *syscall.Credential) {
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held [2]unix.CapUserData
	// Without the right to empty the bounding set, no_new_privs alone keeps execve from granting any.
	if unix.Capget(header, &held[0]) == nil && held[0].Effective&(1<<unix.CAP_SETPCAP) != 0 {
		// The kernel may know more capabilities than this program does, or fewer.
		count := uintptr(unix.CAP_AUDIT_READ)
		for unix.Prctl(unix.PR_CAPBSET_READ, count, 0, 0, 0) == nil {
			count++
		}
		for capability := range count {
			w.call("emptying the capability bounding set", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
		}
	}
	if user != nil {
		groups := slices.Concat(user.Groups, []uint32{0}) // never empty
		uid, gid := uintptr(user.Uid), uintptr(user.Gid)
		w.call("changing groups", unix.SYS_SETGROUPS, uintptr(len(user.Groups)), address(w, &groups[0]))
		w.call("changing group", unix.SYS_SETRESGID, gid, gid, gid)
		w.call("changing user", unix.SYS_SETRESUID, uid, uid, uid)
	}
	w.call("dropping capabilities", unix.SYS_CAPSET, address(w, header), address(w, &[2]unix.CapUserData{}))
}

// arrangeFiles goes through spare numbers, so that no source is overwritten before it is copied.
func (w *scribe) arrangeFiles(files map[int]int) {
	const what = "passing on descriptors"
	w.call(what, unix.SYS_CLOSE_RANGE, 0, lastDescriptor, unix.CLOSE_RANGE_UNSHARE|unix.CLOSE_RANGE_CLOEXEC)
	used := map[int]bool{}
	for theirs, ours := range files {
		used[theirs], used[ours] = true, true
	}
	spares, spare := map[int]int{}, 0
	for theirs, ours := range files {
		if theirs == ours {
			w.call(what, unix.SYS_FCNTL, uintptr(ours), unix.F_SETFD, 0)
			continue
		}
		for used[spare] {
			spare++
		}
		used[spare], spares[theirs] = true, spare
		w.call(what, unix.SYS_DUP3, uintptr(ours), uintptr(spare), unix.O_CLOEXEC)
	}
	for theirs, spare := range spares {
		w.call(what, unix.SYS_DUP3, uintptr(spare), uintptr(theirs), 0)
	}
}

// failure explains the step that failed, if one did.
func (s *script) failure() error {
	if s.failedStep < 0 && s.listener < 0 {
		return errors.New("the command was killed while it set itself up")
	}
	if s.failedStep < 0 {
		return nil
	}
	switch failed := s.steps[s.failedStep]; {
	case failed.trap == unix.SYS_EXECVE:
		return ExecError{s.errno}
	case failed.trap == unix.SYS_SECCOMP && s.errno == unix.EBUSY:
		return errors.New("another supervisor holds the one seccomp listener that a process can have " +
			"(a sandbox around this one, or WSL2's mirrored networking); run enforce outside it")
	default:
		return fmt.Errorf("%s: %w", failed.what, s.errno)
	}
}
