package broker

import "golang.org/x/sys/unix"

const nativeArch = unix.AUDIT_ARCH_X86_64

// openFlagsArguments says where each call that opens a file has its flags.
var openFlagsArguments = map[int]int{unix.SYS_OPENAT: 2, unix.SYS_OPEN: 1}

// addLegacyCalls adds the forms from before the *at calls, which newer architectures left out.
func (t *table) addLegacyCalls() {
	const here = unix.AT_FDCWD
	microseconds := func(t unix.Timeval) unix.Timespec {
		if t.Usec < 0 || t.Usec >= 1e6 {
			return unix.Timespec{Nsec: -1} // invalid in either unit
		}
		return unix.Timespec{Sec: t.Sec, Nsec: t.Usec * 1000}
	}
	t[unix.SYS_OPEN] = brokered(func(c *call) error { return c.open(here, c.args[0], c.int(1), uint32(c.args[2])) }, pinsOnly(1))
	t[unix.SYS_CREAT] = brokered(func(c *call) error {
		return c.open(here, c.args[0], unix.O_CREAT|unix.O_WRONLY|unix.O_TRUNC, uint32(c.args[1]))
	})
	t[unix.SYS_MKDIR] = brokered(func(c *call) error { return c.mkdir(here, c.args[0], uint32(c.args[1])) })
	t[unix.SYS_MKNOD] = brokered(func(c *call) error { return c.mknod(here, c.args[0], uint32(c.args[1]), c.int(2)) })
	t[unix.SYS_SYMLINK] = brokered(func(c *call) error { return c.symlink(c.args[0], here, c.args[1]) })
	t[unix.SYS_LINK] = brokered(func(c *call) error { return c.link(here, c.args[0], here, c.args[1], 0) })
	t[unix.SYS_UNLINK] = brokered(func(c *call) error { return c.unlink(here, c.args[0], 0) })
	t[unix.SYS_RMDIR] = brokered(func(c *call) error { return c.unlink(here, c.args[0], unix.AT_REMOVEDIR) })
	t[unix.SYS_RENAME] = brokered(func(c *call) error { return c.rename(here, c.args[0], here, c.args[1], 0) })
	t[unix.SYS_CHMOD] = metadata(byPath(0), newMode(1))
	t[unix.SYS_CHOWN] = metadata(byPath(0), newOwner(1))
	t[unix.SYS_LCHOWN] = metadata(byPath(unix.AT_SYMLINK_NOFOLLOW), newOwner(1))
	t[unix.SYS_UTIME] = metadata(byPath(0), newTimes(1, func(s int64) unix.Timespec { return unix.Timespec{Sec: s} }))
	t[unix.SYS_UTIMES] = metadata(byPath(0), newTimes(1, microseconds))
	t[unix.SYS_FUTIMESAT] = metadata(orDescriptor(byFolderAndPath(noFlags)), newTimes(2, microseconds))
	t[unix.SYS_USELIB] = absent
}
