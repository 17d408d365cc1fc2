package broker

import (
	"golang.org/x/sys/unix"

	"enforce/policy"
)

// Requests that x/sys lacks, from the kernel's uapi headers. They are the same on amd64 and arm64.
const (
	fioSetOwner       = 0x8901     // FIOSETOWN
	setExtendedFlags  = 0x401c5820 // FS_IOC_FSSETXATTR
	extendedFlagsSize = 28
)

// controls are the ioctl requests that change a file without a descriptor for
// writing, or reach beyond the run. Every other request goes straight to the kernel.
var controls = map[uint32]func(*call) error{
	unix.FS_IOC_SETFLAGS: func(c *call) error { return c.setFileFlags(4) },
	setExtendedFlags:     func(c *call) error { return c.setFileFlags(extendedFlagsSize) },
	unix.TIOCGPTPEER:     (*call).openTerminalPeer,
	fioSetOwner:          setOwnerByPointer,
	unix.SIOCSPGRP:       setOwnerByPointer,

	unix.TIOCSTI:   pushesInput("TIOCSTI"),
	unix.TIOCLINUX: pushesInput("TIOCLINUX"),
	unix.TIOCSETD:  pushesInput("TIOCSETD"),
	0x4b47:         pushesInput("KDSKBENT"),
	0x4b49:         pushesInput("KDSKBSENT"),
	0x4b4b:         pushesInput("KDSKBDIACR"),
	0x4bfb:         pushesInput("KDSKBDIACRUC"),
	0x4b4d:         pushesInput("KDSETKEYCODE"),

	unix.FS_IOC_ENABLE_VERITY:         changesFileSystem("FS_IOC_ENABLE_VERITY"),
	unix.FS_IOC_SET_ENCRYPTION_POLICY: changesFileSystem("FS_IOC_SET_ENCRYPTION_POLICY"),
	unix.FS_IOC_REMOVE_ENCRYPTION_KEY: changesFileSystem("FS_IOC_REMOVE_ENCRYPTION_KEY"),
	0x40087602:                        changesFileSystem("FS_IOC_SETVERSION"),
	0x40086604:                        changesFileSystem("EXT4_IOC_SETVERSION"),
	0x6609:                            changesFileSystem("EXT4_IOC_MIGRATE"),
	0x40047211:                        changesFileSystem("FAT_IOCTL_SET_ATTRIBUTES"),
	0x50009401:                        changesFileSystem("BTRFS_IOC_SNAP_CREATE"),
	0x50009417:                        changesFileSystem("BTRFS_IOC_SNAP_CREATE_V2"),
	0x5000940e:                        changesFileSystem("BTRFS_IOC_SUBVOL_CREATE"),
	0x50009418:                        changesFileSystem("BTRFS_IOC_SUBVOL_CREATE_V2"),
	0x5000940f:                        changesFileSystem("BTRFS_IOC_SNAP_DESTROY"),
	0x5000943f:                        changesFileSystem("BTRFS_IOC_SNAP_DESTROY_V2"),
	0x4008941a:                        changesFileSystem("BTRFS_IOC_SUBVOL_SETFLAGS"),
	0xc0c89425:                        changesFileSystem("BTRFS_IOC_SET_RECEIVED_SUBVOL"),
}

func (c *call) control() error { return controls[uint32(c.args[1])](c) }

func setOwnerByPointer(c *call) error {
	pid, err := readValue[int32](c, c.args[2])
	return c.setOwner(ownerOf(pid), err)
}

func pushesInput(request string) func(*call) error {
	return func(c *call) error {
		d := policy.Decision{Rule: "system: no input is pushed into a terminal", Advice: "write to a pipe or to a pseudo-terminal's master instead"}
		return c.deny(policy.Syscall, "ioctl "+request, d, unix.EPERM)
	}
}

func changesFileSystem(request string) func(*call) error {
	return func(c *call) error { return c.refuseCall("ioctl " + request) }
}
