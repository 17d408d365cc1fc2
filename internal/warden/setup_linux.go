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

// Process is what must be known to make the command's process.
type Process struct {
	User *syscall.Credential // nil to keep ours

	CgroupFolder int   // an open cgroup v2 to start in, or -1
	CgroupTasks  []int // the open member lists of further cgroups to join
	// Leftovers are folders to remove, if they are empty, when the supervisor dies.
	Leftovers []string

	// Filter is the seccomp program, if it is known yet.
	Filter []unix.SockFilter
	// Announcement, unless empty, is written to the descriptor once the process can gain no privilege.
	Announcement string
	AnnounceOn   int
}

// Command is the rest, which can be worked out meanwhile.
type Command struct {
	Path      string
	Args, Env []string
	Dir       string // empty to stay in ours
	// Files maps each descriptor of the command to one of ours. It gets no other.
	Files   map[int]int
	Rlimits map[int]unix.Rlimit
	Ruleset int
	// Filter is the seccomp program, if the Process had none.
	Filter []unix.SockFilter
	// Pass is the unused fourth argument of the first execve. The filter must let that call
	// through: waiting for a supervisor that has died, it would hold the warden for ever.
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

// newScript lists the first half of the command's set-up, in order.
func newScript(p Process, channel, supervisor int, pins *runtime.Pinner) *script {
	s := &script{channel: uintptr(channel), listener: -1}
	w := &scribe{pins: pins, steps: make([]step, 0, 56)}
	pins.Pin(s)

	for _, tasks := range p.CgroupTasks {
		w.call("joining the cgroup", unix.SYS_WRITE, uintptr(tasks), w.text("0"), 1)
	}
	w.dropPrivileges(p.User)
	w.call("tying the command to its warden", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL))
	w.call("setting no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	if p.Announcement != "" {
		w.call("announcing the command", unix.SYS_WRITE, uintptr(p.AnnounceOn), w.text(p.Announcement), uintptr(len(p.Announcement)))
	}
	w.install(p.Filter)
	waits := &[2]unix.PollFd{{Fd: int32(channel), Events: unix.POLLIN}, {Fd: int32(supervisor), Events: unix.POLLIN}}
	w.call("waiting for the supervisor", unix.SYS_PPOLL, address(w, waits), 2)

	s.steps[0] = w.steps
	s.name, s.childList = w.text("warden"), w.text("/proc/thread-self/children")
	for _, folder := range p.Leftovers {
		s.leftovers = append(s.leftovers, w.text(folder))
	}
	const shared = unix.CLONE_VM | unix.CLONE_VFORK | unix.CLONE_FILES
	s.spawn = step{trap: unix.SYS_CLONE, args: [4]uintptr{shared | uintptr(unix.SIGCHLD), s.commandStack.top()}}
	if p.CgroupFolder >= 0 {
		// Containers often refuse clone3, so it is used only for what it alone can do.
		base := uintptr(unsafe.Pointer(&s.commandStack))
		args := &cloneArgs{
			flags: shared | unix.CLONE_INTO_CGROUP, exitSignal: uint64(unix.SIGCHLD), cgroup: uint64(p.CgroupFolder),
			stack: uint64(base), stackSize: uint64(s.commandStack.top() - base),
		}
		s.spawn = step{trap: unix.SYS_CLONE3, args: [4]uintptr{address(w, args), unsafe.Sizeof(*args)}}
	}
	return s
}

// finish lists the second half.
func (s *script) finish(c Command, pins *runtime.Pinner) error {
	w := &scribe{pins: pins}
	w.install(c.Filter)
	if c.Dir != "" {
		w.call("entering "+c.Dir, unix.SYS_CHDIR, w.text(c.Dir))
	}
	w.call("entering the Landlock ruleset", unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(c.Ruleset))
	w.arrangeFiles(c.Files)
	for resource, limit := range c.Rlimits {
		w.call("setting a resource limit", unix.SYS_PRLIMIT64, 0, uintptr(resource), address(w, &limit))
	}
	w.call("unblocking signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, address(w, &s.mask), 0, sigsetSize)
	w.call("", unix.SYS_EXECVE, w.text(c.Path), w.texts(c.Args), w.texts(c.Env), uintptr(c.Pass))
	s.steps[1] = w.steps
	return w.err
}

// install comes while the table of descriptors is still the supervisor's, so the listener lands there.
func (w *scribe) install(filter []unix.SockFilter) {
	if filter != nil {
		w.call("installing the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
			unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
			address(w, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}))
	}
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
	// A signal that ends it later than this is reported like any other.
	if s.errno == 0 && s.reached < len(s.steps[0]) {
		return errors.New("the command was killed while it set itself up")
	}
	if s.errno == 0 {
		return nil
	}
	switch failed := slices.Concat(s.steps[:]...)[s.reached]; {
	case failed.trap == unix.SYS_EXECVE:
		return ExecError{s.errno}
	case failed.trap == unix.SYS_SECCOMP && s.errno == unix.EBUSY:
		return errors.New("another supervisor holds the one seccomp listener that a process can have " +
			"(a sandbox around this one, or WSL2's mirrored networking); run enforce outside it")
	default:
		return fmt.Errorf("%s: %w", failed.what, s.errno)
	}
}
