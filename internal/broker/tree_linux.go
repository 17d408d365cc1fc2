package broker

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"

	"enforce/policy"
)

// Under ExceptTreeReads, Landlock alone answers a read that starts at an open
// folder. That is right beneath a grant, but a folder such as the home folder
// has no grant of its own. The filter can see only a descriptor's number, so
// such a folder is given one from a range whose reads still come here.
const (
	// MarksEnd is where that range ends, as select's does. The command's limit on open files must not be lower.
	MarksEnd    = 1024
	markedCount = 64
	firstMarked = MarksEnd - markedCount
)

// marked holds for a call whose first argument is such a descriptor.
var marked = masked(0, ^uint32(markedCount-1), firstMarked)

func (t *table) leaveTreeReads() {
	// AT_FDCWD is negative. A symlink could lead out of the grant, and Landlock cannot let a folder be listed without those beneath it.
	const decisive = changingFlags | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_PATH
	for number := range openFlagsArguments {
		t[number].cases = nil // O_PATH too opens a folder
	}
	t[unix.SYS_OPENAT].cases = []filterCase{when(notify, marked), when(allow, masked(0, 1<<31, 0), masked(2, decisive, unix.O_NOFOLLOW))}
	t[unix.SYS_DUP] = brokered(func(c *call) error { return c.duplicate(0, 0) }, when(notify, marked), when(allow))
	t[unix.SYS_FCNTL].cases = append([]filterCase{
		when(notify, marked, equals(1, unix.F_DUPFD)), when(notify, marked, equals(1, unix.F_DUPFD_CLOEXEC)),
	}, t[unix.SYS_FCNTL].cases...)
}

func (c *call) needsMark(n *node) bool {
	return c.Duty == ExceptTreeReads && n.exists() && n.kind() == policy.Folder && n.path != "" && !c.ruleset.Covers(n.path)
}

// giveMarked is give with a number from the range. It reports false if none can be had.
func (c *call) giveMarked(fd, openFlags int) bool {
	c.marking.Lock()
	defer c.marking.Unlock()
	free := func(number int) bool {
		var stat unix.Stat_t
		return errors.Is(unix.Lstat(c.pid().Path("fd/"+strconv.Itoa(number)), &stat), unix.ENOENT)
	}
	// The kernel replaces whatever has the number. While lower ones are free, no other thread takes it meanwhile.
	for number := MarksEnd - 1; number >= firstMarked && free(firstMarked-1) && free(firstMarked-markedCount); number-- {
		if free(number) {
			return c.add(addition{options: unix.SECCOMP_ADDFD_FLAG_SETFD, source: uint32(fd), number: uint32(number)}, openFlags) == nil
		}
	}
	return false
}

// pin answers an open with O_PATH. The kernel cannot hand over such a descriptor, so a folder that needs a mark is opened for reading.
func (c *call) pin(at int, name string, flags int) error {
	last := follow
	if flags&unix.O_NOFOLLOW != 0 {
		last = noFollow
	}
	n, err := c.resolve(policy.Read, at, name, last)
	if errors.Is(err, unix.EACCES) {
		return err
	}
	if err == nil && c.needsMark(n) && c.decide(policy.Read, n, policy.Folder).Allowed {
		if fd, err := c.reopen(n, unix.O_RDONLY|unix.O_DIRECTORY|ownFlags); err == nil && c.giveMarked(fd, flags) {
			return nil
		}
	}
	return errProceed
}

// duplicate keeps the mark on a copy of the descriptor.
func (c *call) duplicate(lowest, openFlags int) error {
	n, err := c.resolveDescriptor(policy.Read, c.int(0))
	if err == nil && lowest >= 0 && lowest <= firstMarked && c.needsMark(n) {
		if fd, err := c.borrow(c.int(0)); err == nil && c.giveMarked(fd, openFlags) {
			return nil
		}
	}
	return errProceed
}
