package bpf

import "golang.org/x/sys/unix"

// addLegacyCalls adds the forms from before the *at calls, which newer architectures left out.
func (t *callTable) addLegacyCalls() {
	t[unix.SYS_OPEN] = hooksCall{Op: uint8(hooksOpOP_READ), FlagsArgument: 1}
	t.set(hooksOpOP_WRITE, unix.SYS_CREAT)
	t.set(hooksOpOP_CREATE, unix.SYS_MKDIR, unix.SYS_MKNOD, unix.SYS_SYMLINK)
	t.set(hooksOpOP_LINK, unix.SYS_LINK)
	t.set(hooksOpOP_DELETE, unix.SYS_UNLINK, unix.SYS_RMDIR)
	t.set(hooksOpOP_RENAME, unix.SYS_RENAME)
	t.set(hooksOpOP_METADATA, unix.SYS_CHMOD, unix.SYS_CHOWN, unix.SYS_LCHOWN, unix.SYS_UTIME, unix.SYS_UTIMES, unix.SYS_FUTIMESAT)
}
