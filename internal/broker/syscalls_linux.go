package broker

import (
	"sync"

	"golang.org/x/sys/unix"

	"enforce/policy"
)

// lastKnown is the newest system call that the table below has considered. Any
// later one might change a file in a new way, so it does not exist for a run.
const lastKnown = unix.SYS_MSEAL

// handling says what becomes of a system call. A call without one is allowed.
type handling struct {
	// cases are tried in the kernel, in order. If none matches, the call goes to handle.
	cases  []filterCase
	handle func(*call) error
}

func brokered(handle func(*call) error, cases ...filterCase) handling { return handling{cases, handle} }

// absent is a call that does what others do too. Programs fall back from ENOSYS, so it needs no record.
var absent = handling{cases: []filterCase{when(fail(unix.ENOSYS))}}

func refused(name string, cases ...filterCase) handling {
	return brokered(func(c *call) error { return c.refuseCall(name) }, cases...)
}

func (c *call) refuseCall(name string) error {
	return c.deny(policy.Syscall, name, c.Rules.Decide(policy.Request{Op: policy.Syscall}, nil), unix.EPERM)
}

// only lets a call through unless its argument has one of the values.
func only(argument int, values ...uint32) []filterCase {
	cases := make([]filterCase, 0, len(values)+1)
	for _, value := range values {
		cases = append(cases, when(notify, equals(argument, value)))
	}
	return append(cases, when(allow))
}

// table has the handling of each system call, by its number.
type table [lastKnown + 1]handling

var handlers = sync.OnceValue(func() *table {
	t := new(table)
	t.addPathCalls()
	t.addOtherFileCalls()
	t.addSocketCalls()
	t.addProcessCalls()
	t.addSystemCalls()
	return t
})

func (t *table) set(h handling, numbers ...int) {
	for _, number := range numbers {
		t[number] = h
	}
}

// pinsOnly lets an open with O_PATH through: the descriptor can neither read nor write.
func pinsOnly(flagsArgument int) filterCase {
	return when(allow, masked(flagsArgument, unix.O_PATH, unix.O_PATH))
}

// addPathCalls adds the calls that a hook can judge as well.
func (t *table) addPathCalls() {
	const link = unix.AT_SYMLINK_NOFOLLOW
	t[unix.SYS_OPENAT] = brokered(func(c *call) error { return c.open(c.int(0), c.args[1], c.int(2), uint32(c.args[3])) }, pinsOnly(2))
	t[unix.SYS_EXECVE] = brokered(func(c *call) error { return c.exec(unix.AT_FDCWD, c.args[0], 0) })
	t[unix.SYS_EXECVEAT] = brokered(func(c *call) error { return c.exec(c.int(0), c.args[1], c.int(4)) })
	t[unix.SYS_MKDIRAT] = brokered(func(c *call) error { return c.mkdir(c.int(0), c.args[1], uint32(c.args[2])) })
	t[unix.SYS_MKNODAT] = brokered(func(c *call) error { return c.mknod(c.int(0), c.args[1], uint32(c.args[2]), c.int(3)) })
	t[unix.SYS_SYMLINKAT] = brokered(func(c *call) error { return c.symlink(c.args[0], c.int(1), c.args[2]) })
	t[unix.SYS_LINKAT] = brokered(func(c *call) error { return c.link(c.int(0), c.args[1], c.int(2), c.args[3], c.int(4)) })
	t[unix.SYS_UNLINKAT] = brokered(func(c *call) error { return c.unlink(c.int(0), c.args[1], c.int(2)) })
	t[unix.SYS_RENAMEAT] = brokered(func(c *call) error { return c.rename(c.int(0), c.args[1], c.int(2), c.args[3], 0) })
	t[unix.SYS_RENAMEAT2] = brokered(func(c *call) error { return c.rename(c.int(0), c.args[1], c.int(2), c.args[3], uint(c.int(4))) })

	t[unix.SYS_TRUNCATE] = brokered(changes(policy.Truncate, byPath(0), truncation))
	t[unix.SYS_FCHMOD] = metadata(byDescriptor, newMode(1))
	t[unix.SYS_FCHMODAT] = metadata(byFolderAndPath(noFlags), newMode(2))
	t[unix.SYS_FCHMODAT2] = metadata(byFolderAndPath(3), newMode(2))
	t[unix.SYS_FCHOWN] = metadata(byDescriptor, newOwner(1))
	t[unix.SYS_FCHOWNAT] = metadata(byFolderAndPath(4), newOwner(2))
	t[unix.SYS_UTIMENSAT] = metadata(orDescriptor(byFolderAndPath(3)), newTimes(2, func(t unix.Timespec) unix.Timespec { return t }))
	t[unix.SYS_SETXATTR] = metadata(byPath(0), newAttribute)
	t[unix.SYS_LSETXATTR] = metadata(byPath(link), newAttribute)
	t[unix.SYS_FSETXATTR] = metadata(byDescriptor, newAttribute)
	t[unix.SYS_REMOVEXATTR] = metadata(byPath(0), removedAttribute)
	t[unix.SYS_LREMOVEXATTR] = metadata(byPath(link), removedAttribute)
	t[unix.SYS_FREMOVEXATTR] = metadata(byDescriptor, removedAttribute)
	t.addLegacyCalls()
}

func (t *table) addOtherFileCalls() {
	t[unix.SYS_IOCTL] = brokered((*call).control, only(1, controlRequests()...)...)
	whyFolder := WhyFolder
	t[unix.SYS_OPENAT2] = brokered(func(c *call) error { return c.openWhy(unix.O_CLOEXEC) },
		when(notify, equals(0, uint32(whyFolder))), when(fail(unix.ENOSYS)))
	t.set(absent, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, unix.SYS_FANOTIFY_INIT)
}

func (t *table) addSocketCalls() {
	local, netlink := when(allow, equals(0, unix.AF_UNIX)), equals(0, unix.AF_NETLINK)
	internet := masked(0, ^uint32(unix.AF_INET^unix.AF_INET6), unix.AF_INET) // the two differ in one bit
	stream := masked(1, socketTypeMask, unix.SOCK_STREAM)
	t[unix.SYS_SOCKET] = brokered((*call).makeSocket, local,
		when(allow, netlink, equals(2, unix.NETLINK_ROUTE)), when(allow, netlink, equals(2, unix.NETLINK_SOCK_DIAG)),
		when(allow, internet, stream, equals(2, 0)), when(allow, internet, stream, equals(2, unix.IPPROTO_TCP)))
	t[unix.SYS_SOCKETPAIR] = brokered((*call).makeSocket, local)
	t[unix.SYS_BIND] = brokered((*call).bind)
	t[unix.SYS_LISTEN] = brokered((*call).listen)
	t[unix.SYS_CONNECT] = brokered((*call).connect)
	t[unix.SYS_SENDTO] = brokered((*call).sendto, when(allow, wide(4, 0)...))
	t[unix.SYS_SENDMSG] = brokered((*call).sendmsg)
	t[unix.SYS_SENDMMSG] = brokered((*call).sendmmsg)
	t[unix.SYS_SETSOCKOPT] = brokered((*call).setSocketOption, watchedOptions()...)
}

func (t *table) addProcessCalls() {
	const ioPriorityOfProcess = 1
	itself := when(allow, equals(0, 0))
	t[unix.SYS_KILL] = brokered((*call).kill)
	t.set(brokered(signals(1)), unix.SYS_TKILL, unix.SYS_RT_SIGQUEUEINFO)
	t.set(brokered(signals(2)), unix.SYS_TGKILL, unix.SYS_RT_TGSIGQUEUEINFO)
	t[unix.SYS_PIDFD_SEND_SIGNAL] = brokered((*call).signalPidfd)
	t[unix.SYS_RT_SIGACTION] = brokered((*call).restartAfterChildren, when(allow, wide(1, 0)...), when(notify, equals(0, uint32(unix.SIGCHLD))), when(allow))
	t[unix.SYS_FCNTL] = brokered((*call).fcntl, when(notify, equals(1, unix.F_SETOWN)), when(notify, equals(1, unix.F_SETOWN_EX)),
		when(notify, equals(1, unix.F_SETFL), masked(2, unix.O_ASYNC, unix.O_ASYNC)), when(allow))
	t[unix.SYS_PTRACE] = brokered(actsOn(1), only(0, unix.PTRACE_ATTACH, unix.PTRACE_SEIZE)...)
	t[unix.SYS_PRLIMIT64] = brokered(actsOn(0), itself, when(allow, wide(2, 0)...))
	t[unix.SYS_SETPRIORITY] = brokered(prioritises(unix.PRIO_PROCESS))
	t[unix.SYS_IOPRIO_SET] = brokered(prioritises(ioPriorityOfProcess))
	t.set(brokered(actsOn(0), itself), unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_MIGRATE_PAGES, unix.SYS_MOVE_PAGES,
		unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETATTR)
	// A process that is not dumpable would close its memory to the broker, and every call of its would fail.
	t[unix.SYS_PRCTL].cases = []filterCase{when(fail(0), equals(0, unix.PR_SET_DUMPABLE)), when(allow)}

	t[unix.SYS_SHMGET] = brokered(sharedMemory.open)
	t[unix.SYS_SEMGET] = brokered(semaphores.open)
	t[unix.SYS_MSGGET] = brokered(messageQueue.open)
	t.set(brokered(sharedMemory.use), unix.SYS_SHMAT, unix.SYS_SHMCTL)
	t.set(brokered(semaphores.use), unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL)
	t.set(brokered(messageQueue.use), unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL)
}

func (t *table) addSystemCalls() {
	const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	t.set(refused("a new namespace", when(allow, masked(0, namespaces, 0))), unix.SYS_CLONE, unix.SYS_UNSHARE)
	t.set(absent, unix.SYS_CLONE3, unix.SYS_USERFAULTFD)
	t.set(refused("another namespace or root folder"), unix.SYS_SETNS, unix.SYS_CHROOT, unix.SYS_PIVOT_ROOT)
	t.set(refused("mount"), unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_FSOPEN,
		unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR)
	t.set(refused("a keyring"), unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL)
	t.set(refused("a POSIX message queue"), unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK)
	t.set(refused("bpf, perf or the kernel's log"), unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_SYSLOG)
	t.set(refused("open_by_handle_at"), unix.SYS_OPEN_BY_HANDLE_AT)
	t.set(refused("system administration"), unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD, unix.SYS_ACCT, unix.SYS_SWAPON, unix.SYS_SWAPOFF,
		unix.SYS_REBOOT, unix.SYS_KEXEC_LOAD, unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE)
	// Were the supervisor to die, a listener of the run's own could approve its calls.
	const listener = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	t[unix.SYS_SECCOMP].cases = []filterCase{when(fail(unix.EBUSY), masked(1, listener, listener)), when(allow)}
	// What the broker performs would pass through an inner ruleset. Better that a program knows it has none.
	t[unix.SYS_LANDLOCK_CREATE_RULESET].cases = []filterCase{when(fail(unix.EOPNOTSUPP))}
}
