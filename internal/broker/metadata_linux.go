package broker

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"enforce/policy"
)

// Landlock sees none of these changes, so each one is performed here.

// subject finds the file that a call changes.
type subject func(c *call, op policy.Op) (*node, error)

// change reads a call's other arguments, and returns what to do to the file.
type change func(c *call) (func(*node) error, error)

// byPath takes the file from the path in argument 0.
func byPath(flags int) subject {
	return func(c *call, op policy.Op) (*node, error) {
		return c.resolveExisting(op, unix.AT_FDCWD, c.args[0], flags)
	}
}

// byDescriptor takes the file from the descriptor in argument 0.
func byDescriptor(c *call, op policy.Op) (*node, error) {
	if c.int(0) < 0 {
		return nil, unix.EBADF
	}
	return c.resolveDescriptor(op, c.int(0))
}

// noFlags stands for the flags argument of a call that has none.
const noFlags = -1

// byFolderAndPath takes the file from arguments 0 and 1, as the *at calls do.
func byFolderAndPath(flagsArgument int) subject {
	return func(c *call, op policy.Op) (*node, error) {
		flags := 0
		if flagsArgument != noFlags {
			flags = c.int(flagsArgument)
		}
		return c.resolveExisting(op, c.int(0), c.args[1], flags)
	}
}

// orDescriptor serves the calls in which a null path means the descriptor itself.
func orDescriptor(named subject) subject {
	return func(c *call, op policy.Op) (*node, error) {
		if c.args[1] == 0 && c.int(0) != unix.AT_FDCWD {
			return byDescriptor(c, op)
		}
		return named(c, op)
	}
}

func changes(op policy.Op, find subject, prepare change) func(*call) error {
	return func(c *call) error {
		apply, err := prepare(c)
		if err != nil {
			return err
		}
		n, err := find(c, op)
		if err != nil {
			return err
		}
		if n.unlinked && op == policy.Metadata {
			return apply(n) // a file without a name is nobody else's
		}
		if c.number == unix.SYS_UTIMENSAT && c.args[2] == 0 && n.kind() == policy.CharDevice {
			_, err = c.judge(policy.Write, n, n.kind()) // touch /dev/null
		} else {
			_, err = c.judge(op, n, n.kind())
		}
		if err != nil {
			return err
		}
		return apply(n)
	}
}

func metadata(find subject, prepare change) handling {
	return brokered(changes(policy.Metadata, find, prepare))
}

func truncation(c *call) (func(*node) error, error) {
	return func(n *node) error { return unix.Truncate(n.handle(), int64(c.args[1])) }, nil
}

func newMode(argument int) change {
	return func(c *call) (func(*node) error, error) {
		mode := uint32(c.args[argument]) & 0o7777
		return func(n *node) error {
			if n.kind() == policy.Symlink {
				return unix.EOPNOTSUPP
			}
			if n.kind() == policy.File && mode != c.safeMode(mode) {
				return c.deny(policy.Metadata, n.path, policy.SetUserID, unix.EPERM)
			}
			return unix.Chmod(n.handle(), mode)
		}, nil
	}
}

func newOwner(argument int) change {
	return func(c *call) (func(*node) error, error) {
		return func(n *node) error {
			return unix.Fchownat(n.fd, "", c.int(argument), c.int(argument+1), unix.AT_EMPTY_PATH)
		}, nil
	}
}

// newTimes reads two times of type T. A null pointer means now.
func newTimes[T any](argument int, convert func(T) unix.Timespec) change {
	return func(c *call) (func(*node) error, error) {
		var times []unix.Timespec
		if address := c.args[argument]; address != 0 {
			given, err := readValue[[2]T](c, address)
			if err != nil {
				return nil, err
			}
			times = []unix.Timespec{convert(given[0]), convert(given[1])}
		}
		return func(n *node) error { return unix.UtimesNanoAt(n.fd, "", times, unix.AT_EMPTY_PATH) }, nil
	}
}

const maxAttribute = 64 << 10 // the kernel's XATTR_SIZE_MAX

func newAttribute(c *call) (func(*node) error, error) {
	if c.args[3] > maxAttribute {
		return nil, unix.E2BIG
	}
	name, err := c.text(c.args[1])
	value := make([]byte, c.args[3])
	if err == nil {
		err = c.read(c.args[2], value)
	}
	return func(n *node) error { return unix.Setxattr(n.handle(), name, value, c.int(4)) }, err
}

func removedAttribute(c *call) (func(*node) error, error) {
	name, err := c.text(c.args[1])
	return func(n *node) error { return unix.Removexattr(n.handle(), name) }, err
}

// setFileFlags performs the ioctls behind chattr, which work on a descriptor opened for reading.
func (c *call) setFileFlags(size int) error {
	argument := make([]byte, size)
	fd, err := c.borrow(c.int(0))
	if err = errors.Join(err, c.read(c.args[2], argument)); err != nil {
		return err
	}
	n, err := c.describe(policy.Metadata, fd)
	if err != nil {
		return err
	}
	if n.kind() != policy.File && n.kind() != policy.Folder {
		return unix.ENOTTY
	}
	if _, err = c.judge(policy.Metadata, n, n.kind()); err == nil {
		_, err = ioctl(fd, uint(uint32(c.args[1])), unsafe.Pointer(&argument[0]))
	}
	return err
}
