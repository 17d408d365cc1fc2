package broker

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"enforce/policy"
)

// lastKnown is the newest system call that the table below has considered. Any
// later one might change a file in a new way, so it does not exist for a run.
const lastKnown = unix.SYS_MSEAL

const socketTypeMask = 0xf

// handling says what becomes of a system call. A call without one is allowed.
type handling struct {
	// cases are tried in the kernel, in order. If none matches, the call goes to handle.
	cases  []filterCase
	handle func(*call) error
}

func brokered(handle func(*call) error, cases ...filterCase) handling { return handling{cases, handle} }

// absent is a call that does what others do too. Programs fall back from ENOSYS, so it needs no record.
var absent = handling{cases: []filterCase{when(fail(unix.ENOSYS))}}

func refused(name string) handling {
	return brokered(func(c *call) error { return c.refuseCall(name) })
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

var handlers = sync.OnceValue(func() map[int32]handling {
	table := make(map[int32]handling, 160)
	for _, part := range []map[int32]handling{fileCalls(), legacyCalls(), socketCalls(), processCalls(), systemCalls()} {
		maps.Copy(table, part)
	}
	return table
})

// pinsOnly lets an open with O_PATH through: the descriptor can neither read nor write.
func pinsOnly(flagsArgument int) filterCase {
	return when(allow, masked(flagsArgument, unix.O_PATH, unix.O_PATH))
}

func fileCalls() map[int32]handling {
	const link = unix.AT_SYMLINK_NOFOLLOW
	return map[int32]handling{
		unix.SYS_OPENAT:    brokered(func(c *call) error { return c.open(c.int(0), c.args[1], c.int(2), uint32(c.args[3])) }, pinsOnly(2)),
		unix.SYS_EXECVE:    brokered(func(c *call) error { return c.exec(unix.AT_FDCWD, c.args[0], 0) }),
		unix.SYS_EXECVEAT:  brokered(func(c *call) error { return c.exec(c.int(0), c.args[1], c.int(4)) }),
		unix.SYS_MKDIRAT:   brokered(func(c *call) error { return c.mkdir(c.int(0), c.args[1], uint32(c.args[2])) }),
		unix.SYS_MKNODAT:   brokered(func(c *call) error { return c.mknod(c.int(0), c.args[1], uint32(c.args[2]), c.int(3)) }),
		unix.SYS_SYMLINKAT: brokered(func(c *call) error { return c.symlink(c.args[0], c.int(1), c.args[2]) }),
		unix.SYS_LINKAT:    brokered(func(c *call) error { return c.link(c.int(0), c.args[1], c.int(2), c.args[3], c.int(4)) }),
		unix.SYS_UNLINKAT:  brokered(func(c *call) error { return c.unlink(c.int(0), c.args[1], c.int(2)) }),
		unix.SYS_RENAMEAT:  brokered(func(c *call) error { return c.rename(c.int(0), c.args[1], c.int(2), c.args[3], 0) }),
		unix.SYS_RENAMEAT2: brokered(func(c *call) error {
			return c.rename(c.int(0), c.args[1], c.int(2), c.args[3], uint(uint32(c.args[4])))
		}),
		unix.SYS_TRUNCATE:  brokered(changes(policy.Truncate, byPath(0), truncation)),
		unix.SYS_FCHMOD:    brokered(metadata(byDescriptor, newMode(1))),
		unix.SYS_FCHMODAT:  brokered(metadata(byFolderAndPath(noFlags), newMode(2))),
		unix.SYS_FCHMODAT2: brokered(metadata(byFolderAndPath(3), newMode(2))),
		unix.SYS_FCHOWN:    brokered(metadata(byDescriptor, newOwner(1))),
		unix.SYS_FCHOWNAT:  brokered(metadata(byFolderAndPath(4), newOwner(2))),
		unix.SYS_UTIMENSAT: brokered(metadata(orDescriptor(byFolderAndPath(3)),
			newTimes(2, func(t unix.Timespec) unix.Timespec { return t }))),
		unix.SYS_SETXATTR:     brokered(metadata(byPath(0), newAttribute)),
		unix.SYS_LSETXATTR:    brokered(metadata(byPath(link), newAttribute)),
		unix.SYS_FSETXATTR:    brokered(metadata(byDescriptor, newAttribute)),
		unix.SYS_REMOVEXATTR:  brokered(metadata(byPath(0), removedAttribute)),
		unix.SYS_LREMOVEXATTR: brokered(metadata(byPath(link), removedAttribute)),
		unix.SYS_FREMOVEXATTR: brokered(metadata(byDescriptor, removedAttribute)),
		unix.SYS_IOCTL:        brokered((*call).control, only(1, slices.Sorted(maps.Keys(controls))...)...),

		unix.SYS_OPENAT2: absent, unix.SYS_IO_URING_SETUP: absent, unix.SYS_IO_URING_ENTER: absent,
		unix.SYS_IO_URING_REGISTER: absent, unix.SYS_FANOTIFY_INIT: absent,
		unix.SYS_OPEN_BY_HANDLE_AT: refused("open_by_handle_at"),
	}
}

func socketCalls() map[int32]handling {
	permitted := []filterCase{when(allow, equals(0, unix.AF_UNIX))}
	for _, family := range []uint32{unix.AF_INET, unix.AF_INET6} {
		for _, pair := range [][2]uint32{
			{unix.SOCK_STREAM, 0}, {unix.SOCK_STREAM, unix.IPPROTO_TCP}, {unix.SOCK_DGRAM, 0}, {unix.SOCK_DGRAM, unix.IPPROTO_UDP},
		} {
			permitted = append(permitted, when(allow, equals(0, family), masked(1, socketTypeMask, pair[0]), equals(2, pair[1])))
		}
	}
	for _, protocol := range []uint32{unix.NETLINK_ROUTE, unix.NETLINK_SOCK_DIAG} {
		permitted = append(permitted, when(allow, equals(0, unix.AF_NETLINK), equals(2, protocol)))
	}
	return map[int32]handling{
		unix.SYS_SOCKET:     brokered((*call).refuseSocket, permitted...),
		unix.SYS_SOCKETPAIR: brokered((*call).refuseSocket, permitted[0]),
		unix.SYS_BIND:       brokered((*call).bind),
		unix.SYS_LISTEN:     brokered((*call).listen),
		unix.SYS_CONNECT:    brokered((*call).connect),
		unix.SYS_SENDTO:     brokered((*call).sendto, when(allow, wide(4, 0)...)),
		unix.SYS_SENDMSG:    brokered((*call).sendmsg),
		unix.SYS_SENDMMSG:   brokered((*call).sendmmsg),
		unix.SYS_SETSOCKOPT: brokered((*call).refuseRouting,
			when(allow, equals(4, 0)), // clearing an option
			when(notify, equals(1, unix.IPPROTO_IP), equals(2, unix.IP_OPTIONS)),
			when(notify, equals(1, unix.IPPROTO_IPV6), equals(2, unix.IPV6_RTHDR)),
			when(notify, equals(1, unix.IPPROTO_IPV6), equals(2, unix.IPV6_2292PKTOPTIONS)),
			when(allow)),
	}
}

func processCalls() map[int32]handling {
	const ioPriorityOfProcess = 1
	itself := when(allow, equals(0, 0))
	table := map[int32]handling{
		unix.SYS_KILL:              brokered((*call).kill),
		unix.SYS_TKILL:             brokered(signals(1)),
		unix.SYS_TGKILL:            brokered(signals(2)),
		unix.SYS_RT_SIGQUEUEINFO:   brokered(signals(1)),
		unix.SYS_RT_TGSIGQUEUEINFO: brokered(signals(2)),
		unix.SYS_PIDFD_SEND_SIGNAL: brokered((*call).signalPidfd),
		unix.SYS_FCNTL:             brokered((*call).fcntl, only(1, unix.F_SETOWN, unix.F_SETOWN_EX)...),
		unix.SYS_PTRACE:            brokered(actsOn(1), only(0, unix.PTRACE_ATTACH, unix.PTRACE_SEIZE)...),
		unix.SYS_PRLIMIT64:         brokered(actsOn(0), itself, when(allow, wide(2, 0)...)),
		unix.SYS_SETPRIORITY:       brokered(prioritises(unix.PRIO_PROCESS)),
		unix.SYS_IOPRIO_SET:        brokered(prioritises(ioPriorityOfProcess)),
		// A process that is not dumpable would close its memory to the broker, and every call of its would fail.
		unix.SYS_PRCTL: {cases: []filterCase{when(fail(0), equals(0, unix.PR_SET_DUMPABLE)), when(allow)}},

		unix.SYS_SHMGET: brokered(sharedMemory.open), unix.SYS_SHMAT: brokered(sharedMemory.use), unix.SYS_SHMCTL: brokered(sharedMemory.use),
		unix.SYS_SEMGET: brokered(semaphores.open), unix.SYS_SEMOP: brokered(semaphores.use),
		unix.SYS_SEMTIMEDOP: brokered(semaphores.use), unix.SYS_SEMCTL: brokered(semaphores.use),
		unix.SYS_MSGGET: brokered(messageQueue.open), unix.SYS_MSGSND: brokered(messageQueue.use),
		unix.SYS_MSGRCV: brokered(messageQueue.use), unix.SYS_MSGCTL: brokered(messageQueue.use),
		unix.SYS_MQ_OPEN: refused("mq_open"), unix.SYS_MQ_UNLINK: refused("mq_unlink"),
	}
	for _, number := range []int32{
		unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_MIGRATE_PAGES, unix.SYS_MOVE_PAGES,
		unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETATTR,
	} {
		table[number] = brokered(actsOn(0), itself)
	}
	return table
}

func systemCalls() map[int32]handling {
	const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	newNamespace := brokered(refused("a new namespace").handle, when(allow, masked(0, namespaces, 0)))
	table := map[int32]handling{
		unix.SYS_CLONE: newNamespace, unix.SYS_UNSHARE: newNamespace,
		unix.SYS_CLONE3: absent, unix.SYS_USERFAULTFD: absent,
		// Were the supervisor to die, a listener of the run's own could approve its calls.
		unix.SYS_SECCOMP: {cases: []filterCase{
			when(fail(unix.EBUSY), masked(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)),
			when(allow),
		}},
		// What the broker performs would pass through an inner ruleset. Better that a program knows it has none.
		unix.SYS_LANDLOCK_CREATE_RULESET: {cases: []filterCase{when(fail(unix.EOPNOTSUPP))}},
	}
	for number, name := range map[int32]string{
		unix.SYS_SETNS: "setns", unix.SYS_CHROOT: "chroot", unix.SYS_PIVOT_ROOT: "pivot_root",
		unix.SYS_MOUNT: "mount", unix.SYS_UMOUNT2: "umount", unix.SYS_OPEN_TREE: "open_tree", unix.SYS_MOVE_MOUNT: "move_mount",
		unix.SYS_FSOPEN: "fsopen", unix.SYS_FSPICK: "fspick", unix.SYS_FSMOUNT: "fsmount", unix.SYS_MOUNT_SETATTR: "mount_setattr",
		unix.SYS_ADD_KEY: "add_key", unix.SYS_REQUEST_KEY: "request_key", unix.SYS_KEYCTL: "keyctl",
		unix.SYS_BPF: "bpf", unix.SYS_PERF_EVENT_OPEN: "perf_event_open", unix.SYS_SYSLOG: "syslog",
		unix.SYS_QUOTACTL: "quotactl", unix.SYS_QUOTACTL_FD: "quotactl", unix.SYS_ACCT: "acct",
		unix.SYS_SWAPON: "swapon", unix.SYS_SWAPOFF: "swapoff", unix.SYS_REBOOT: "reboot", unix.SYS_KEXEC_LOAD: "kexec_load",
		unix.SYS_INIT_MODULE: "init_module", unix.SYS_FINIT_MODULE: "finit_module", unix.SYS_DELETE_MODULE: "delete_module",
	} {
		table[number] = refused(name)
	}
	return table
}
