package broker

import (
	"errors"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"enforce/internal/origin"
	"enforce/internal/thread"
	"enforce/policy"
)

const (
	// ownFlags keep a file that we open from becoming our terminal or reaching our children.
	ownFlags      = unix.O_CLOEXEC | unix.O_NOCTTY
	temporaryFile = unix.O_TMPFILE &^ unix.O_DIRECTORY
	// createAttempts bounds the retries when somebody else keeps making the same name first.
	createAttempts = 16

	ttyMajor, ttyMinor, ptmxMinor = 5, 0, 2
	memoryMajor, ptsMajor         = 1, 136
)

func (c *call) open(at int, address uint64, flags int, mode uint32) error {
	name, err := c.text(address)
	if err != nil {
		return err
	}
	if flags&unix.O_PATH != 0 {
		return c.pin(at, name, flags)
	}
	op := policy.Read
	if flags&(unix.O_ACCMODE|unix.O_TRUNC|temporaryFile) != 0 {
		op = policy.Write
	}
	if name == WhyPath && op == policy.Read {
		return c.openWhy(flags)
	}
	if op == policy.Read && flags&unix.O_CREAT == 0 && c.kernelMayRead(at, name) {
		return errProceed
	}
	exclusive := flags&(unix.O_CREAT|unix.O_EXCL) == unix.O_CREAT|unix.O_EXCL
	last := follow
	if exclusive || flags&unix.O_NOFOLLOW != 0 {
		last = noFollow
	}
	for range createAttempts {
		var n *node
		if n, err = c.resolve(op, at, name, last); err != nil {
			return err
		}
		switch {
		case flags&unix.O_CREAT != 0 && strings.HasSuffix(n.name, "/"):
			return unix.EISDIR
		case n.exists() && exclusive:
			return unix.EEXIST
		case n.exists():
			return c.openExisting(op, n, flags, mode)
		case flags&unix.O_CREAT == 0:
			return unix.ENOENT
		}
		n.transient = exclusive && flags&unix.O_ACCMODE == unix.O_RDWR // as mkstemp and lock files do
		// With O_EXCL, what gets opened is new, and cannot be a file or a link that arrived after the decision.
		if err = c.create(n, n.name, flags|unix.O_EXCL, mode); exclusive || !errors.Is(err, unix.EEXIST) {
			break
		}
	}
	return err
}

// kernelMayRead is the short way for plain reads. It needs no care against
// races: whatever the path names by then, Landlock allows only what the policy does.
func (c *call) kernelMayRead(at int, name string) bool {
	if !c.ruleset.Exact() {
		return false
	}
	if !path.IsAbs(name) {
		folder, err := c.readlink(unix.AT_FDCWD, c.descriptorPath(at))
		if err != nil || !path.IsAbs(folder) {
			return false
		}
		name = folder + "/" + name
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{Flags: pinFlags, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return errors.Is(err, unix.ENOENT)
	}
	defer closeAll(fd)
	n := &node{fd: fd, path: path.Clean(name)}
	n.stat, err = origin.Stat(fd, "")
	return err == nil && c.ruleset.Covers(n.path) && c.decide(policy.Read, n, n.kind()).Allowed
}

func (c *call) create(n *node, name string, flags int, mode uint32) error {
	d, err := c.judge(policy.Create, n, policy.File)
	if err != nil {
		return err
	}
	var fd int
	err = c.withUmask(func() (err error) {
		fd, err = c.keep(unix.Openat(n.folder, name, flags|ownFlags, c.safeMode(mode)))
		return err
	})
	if err != nil {
		return err
	}
	if flags&temporaryFile == 0 {
		c.remember(d, n)
	}
	return c.give(fd, flags)
}

func (c *call) openExisting(op policy.Op, n *node, flags int, mode uint32) error {
	kind := n.kind()
	switch {
	case flags&unix.O_DIRECTORY != 0 && kind != policy.Folder:
		return unix.ENOTDIR
	case kind == policy.Symlink:
		return unix.ELOOP
	case flags&temporaryFile != 0:
		return c.create(&node{folder: n.fd, fd: -1, path: path.Join(n.path, "#unnamed")}, ".", flags, mode)
	case kind == policy.Folder && (op == policy.Write || flags&unix.O_CREAT != 0):
		return unix.EISDIR
	}
	d := c.decide(op, n, kind)
	if !d.Allowed && c.heldDescriptor(n, flags) < 0 {
		return c.deny(op, n.path, d, unix.EACCES)
	}
	if !c.waiting() {
		return unix.ESRCH
	}
	if d.Allowed && op == policy.Read && c.ruleset.Exact() && c.ruleset.Covers(n.path) && flags&unix.O_CREAT == 0 {
		return errProceed
	}
	fd, err := c.reopen(n, flags&^(unix.O_CREAT|unix.O_NOFOLLOW)|ownFlags)
	// With --user, /dev/stdout may lead to a pipe or terminal that only the supervisor's user can open.
	if errors.Is(err, unix.EACCES) && kind != policy.File {
		if held := c.heldDescriptor(n, flags); held >= 0 {
			fd, err = held, nil
		}
	}
	if err != nil || c.needsMark(n) && c.giveMarked(fd, flags) {
		return err
	}
	return c.give(fd, flags)
}

// heldDescriptor serves /dev/stdout and its kin, wherever they lead. It returns
// the caller's descriptor for the file if that has the access already, or -1.
func (c *call) heldDescriptor(n *node, flags int) int {
	if n.descriptor < 0 || n.kind() == policy.Folder {
		return -1
	}
	fd, err := c.borrow(n.descriptor)
	if err != nil {
		return -1
	}
	var stat unix.Stat_t
	held, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || held&unix.O_PATH != 0 || unix.Fstat(fd, &stat) != nil || stat.Dev != n.id().Device || stat.Ino != n.stat.Ino {
		return -1
	}
	held &= unix.O_ACCMODE
	if held != unix.O_RDWR && held != flags&unix.O_ACCMODE || held == unix.O_RDONLY && flags&unix.O_TRUNC != 0 {
		return -1
	}
	return fd
}

// reopen opens the pinned file itself.
func (c *call) reopen(n *node, flags int) (fd int, err error) {
	open := func() error {
		fd, err = c.keep(unix.Openat(c.ownFiles, strconv.Itoa(n.fd), flags, 0))
		return err
	}
	device, major, minor := n.kind() == policy.CharDevice, n.stat.Rdev_major, n.stat.Rdev_minor
	switch {
	case device && major == ttyMajor && minor == ttyMinor:
		return c.openOwnTerminal(flags)
	case device && major == ttyMajor && minor == ptmxMinor:
		if open() == nil {
			err = c.claimTerminal(fd)
		}
	case flags&unix.O_NONBLOCK == 0 && (n.kind() == policy.Special || device && major != memoryMajor):
		err = c.interruptibly(n.fd, open)
	default:
		err = open()
	}
	return fd, err
}

func (c *call) openWhy(flags int) error {
	var report string
	thread.Ordinary(func() { report = c.Observer.Why() })
	fd, err := c.keep(unix.MemfdCreate("why", unix.MFD_CLOEXEC))
	if err == nil {
		_, err = unix.Pwrite(fd, []byte(report), 0)
	}
	if err != nil {
		return err
	}
	return c.give(fd, flags)
}
