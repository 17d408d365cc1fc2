package broker

import (
	"slices"

	"golang.org/x/sys/unix"

	"enforce/policy"
)

// Requests that x/sys lacks, from the kernel's uapi headers. They are the same on amd64 and arm64.
const (
	fioAsync          = 0x5452     // FIOASYNC
	fioSetOwner       = 0x8901     // FIOSETOWN
	setExtendedFlags  = 0x401c5820 // FS_IOC_FSSETXATTR
	extendedFlagsSize = 28
)

// control is an ioctl request with a name.
type control struct {
	request uint32
	name    string
}

// terminalControls could type into a terminal, for its shell to run.
var terminalControls = []control{
	{unix.TIOCSTI, "TIOCSTI"}, {unix.TIOCLINUX, "TIOCLINUX"}, {unix.TIOCSETD, "TIOCSETD"}, {0x4b47, "KDSKBENT"},
	{0x4b49, "KDSKBSENT"}, {0x4b4b, "KDSKBDIACR"}, {0x4bfb, "KDSKBDIACRUC"}, {0x4b4d, "KDSETKEYCODE"},
}

// fileControls change a file or a folder through a descriptor opened for reading.
var fileControls = []control{
	{unix.FS_IOC_ENABLE_VERITY, "FS_IOC_ENABLE_VERITY"},
	{unix.FS_IOC_SET_ENCRYPTION_POLICY, "FS_IOC_SET_ENCRYPTION_POLICY"},
	{unix.FS_IOC_REMOVE_ENCRYPTION_KEY, "FS_IOC_REMOVE_ENCRYPTION_KEY"},
	{0x40087602, "FS_IOC_SETVERSION"}, {0x40086604, "EXT4_IOC_SETVERSION"}, {0x6609, "EXT4_IOC_MIGRATE"},
	{0x40047211, "FAT_IOCTL_SET_ATTRIBUTES"},
	{0x50009401, "BTRFS_IOC_SNAP_CREATE"}, {0x50009417, "BTRFS_IOC_SNAP_CREATE_V2"},
	{0x5000940e, "BTRFS_IOC_SUBVOL_CREATE"}, {0x50009418, "BTRFS_IOC_SUBVOL_CREATE_V2"},
	{0x5000940f, "BTRFS_IOC_SNAP_DESTROY"}, {0x5000943f, "BTRFS_IOC_SNAP_DESTROY_V2"},
	{0x4008941a, "BTRFS_IOC_SUBVOL_SETFLAGS"}, {0xc0c89425, "BTRFS_IOC_SET_RECEIVED_SUBVOL"},
}

// controlRequests lists what control handles. Every other request goes straight to the kernel.
func controlRequests() []uint32 {
	requests := []uint32{unix.FS_IOC_SETFLAGS, setExtendedFlags, unix.TIOCGPTPEER, fioAsync, fioSetOwner, unix.SIOCSPGRP}
	for _, refused := range slices.Concat(terminalControls, fileControls) {
		requests = append(requests, refused.request)
	}
	return requests
}

func (c *call) control() error {
	request := uint32(c.args[1])
	switch request {
	case unix.FS_IOC_SETFLAGS:
		return c.setFileFlags(4)
	case setExtendedFlags:
		return c.setFileFlags(extendedFlagsSize)
	case unix.TIOCGPTPEER:
		return c.openTerminalPeer()
	case fioAsync:
		return c.signalOnInput(c.setAsync)
	case fioSetOwner, unix.SIOCSPGRP:
		pid, err := readValue[int32](c, c.args[2])
		return c.setOwner(ownerOf(pid), err)
	}
	matches := func(known control) bool { return known.request == request }
	if i := slices.IndexFunc(fileControls, matches); i >= 0 {
		return c.refuseCall("ioctl " + fileControls[i].name)
	}
	d := policy.Decision{Rule: "system: no input is pushed into a terminal", Advice: "write to a pipe or to a pseudo-terminal's master instead"}
	return c.deny(policy.Syscall, "ioctl "+terminalControls[slices.IndexFunc(terminalControls, matches)].name, d, unix.EPERM)
}
