package bpf

import "golang.org/x/sys/unix"

// callTable tells the hooks what each system call does, where a hook alone cannot know.
type callTable [hooksLimitLIMIT_CALLS]hooksCall

func (t *callTable) set(op hooksOp, numbers ...int) {
	for _, number := range numbers {
		t[number].Op = uint8(op)
	}
}

func calls() *callTable {
	t := new(callTable)
	t[unix.SYS_OPENAT] = hooksCall{Op: uint8(hooksOpOP_READ), FlagsArgument: 2}
	t.set(hooksOpOP_WRITE, unix.SYS_FTRUNCATE)
	t.set(hooksOpOP_EXEC, unix.SYS_EXECVE, unix.SYS_EXECVEAT)
	t.set(hooksOpOP_CREATE, unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_SYMLINKAT, unix.SYS_BIND)
	t.set(hooksOpOP_LINK, unix.SYS_LINKAT)
	t.set(hooksOpOP_DELETE, unix.SYS_UNLINKAT)
	t.set(hooksOpOP_RENAME, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2)
	t.set(hooksOpOP_TRUNCATE, unix.SYS_TRUNCATE)
	t.set(hooksOpOP_METADATA, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT,
		unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR)
	t.set(hooksOpOP_CONNECT, unix.SYS_CONNECT, unix.SYS_SENDTO, unix.SYS_SENDMSG)
	t[unix.SYS_SENDMMSG] = hooksCall{Op: uint8(hooksOpOP_CONNECT), FlagsArgument: 2}
	t.set(hooksOpOP_SIGNAL, unix.SYS_KILL) // the one that takes a group
	t.addLegacyCalls()
	return t
}
