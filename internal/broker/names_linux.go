package broker

import (
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"enforce/internal/origin"
	"enforce/policy"
)

// makeEntry judges a new name and makes it.
func (c *call) makeEntry(n *node, kind policy.Kind, create func() error) error {
	if n.exists() {
		return unix.EEXIST
	}
	d, err := c.judge(policy.Create, n, kind)
	if err != nil {
		return err
	}
	c.names.RLock()
	defer c.names.RUnlock()
	if err = create(); err == nil {
		c.remember(d, n)
	}
	return err
}

func (c *call) mkdir(at int, address uint64, mode uint32) error {
	n, err := c.resolveEntry(policy.Create, at, address)
	if err != nil {
		return err
	}
	return c.makeEntry(n, policy.Folder, func() error {
		return c.withUmask(func() error { return unix.Mkdirat(n.folder, n.name, mode) })
	})
}

func (c *call) mknod(at int, address uint64, mode uint32, device int) error {
	n, err := c.resolveEntry(policy.Create, at, address)
	if err != nil {
		return err
	}
	return c.makeEntry(n, origin.KindOf(mode), func() error {
		return c.withUmask(func() error { return unix.Mknodat(n.folder, n.name, c.safeMode(mode), device) })
	})
}

func (c *call) symlink(textAddress uint64, at int, address uint64) error {
	text, err := c.text(textAddress)
	if err != nil {
		return err
	}
	n, err := c.resolveEntry(policy.Create, at, address)
	if err != nil {
		return err
	}
	return c.makeEntry(n, policy.Symlink, func() error { return unix.Symlinkat(text, n.folder, n.name) })
}

// link needs the right to change the file, since the new name would carry that right.
func (c *call) link(fromAt int, fromAddress uint64, toAt int, toAddress uint64, flags int) error {
	if flags&^(unix.AT_SYMLINK_FOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return unix.EINVAL
	}
	lookup := flags & unix.AT_EMPTY_PATH
	if flags&unix.AT_SYMLINK_FOLLOW == 0 {
		lookup |= unix.AT_SYMLINK_NOFOLLOW
	}
	from, err := c.resolveExisting(policy.Link, fromAt, fromAddress, lookup)
	if err != nil {
		return err
	}
	to, err := c.resolveEntry(policy.Create, toAt, toAddress)
	switch {
	case err != nil:
		return err
	case to.exists():
		return unix.EEXIST
	case from.kind() == policy.Folder:
		return unix.EPERM
	}
	// A file without a name can be linked only if O_TMPFILE made it.
	if !from.unlinked {
		if d := c.decide(policy.Link, from, from.kind()); !d.Allowed {
			return c.deny(policy.Link, from.path, d, unix.EXDEV) // programs then copy
		}
	}
	return c.makeEntry(to, from.kind(), func() error {
		if !from.unlinked && c.Rules.Crosses(from.path, to.path, from.kind()) {
			return unix.EXDEV
		}
		return unix.Linkat(unix.AT_FDCWD, from.handle(), to.folder, to.name, unix.AT_SYMLINK_FOLLOW)
	})
}

func (c *call) unlink(at int, address uint64, flags int) error {
	n, err := c.resolveEntry(policy.Delete, at, address)
	switch {
	case err != nil:
		return err
	case !n.exists():
		return unix.ENOENT
	case flags == 0 && n.kind() == policy.Folder:
		return unix.EISDIR
	case flags == unix.AT_REMOVEDIR && n.kind() != policy.Folder:
		return unix.ENOTDIR
	}
	// As with rmdir -p, programs remove folders until one is not empty. That is no denial.
	if n.kind() == policy.Folder && !c.decide(policy.Delete, n, policy.Folder).Allowed && hasEntries(n) {
		return unix.ENOTEMPTY
	}
	return c.remove(n, flags)
}

func (c *call) remove(n *node, flags int) error {
	_, err := c.judge(policy.Delete, n, n.kind())
	if err == nil {
		err = unix.Unlinkat(n.folder, n.name, flags)
	}
	if err == nil {
		c.forget(n)
	}
	return err
}

func hasEntries(folder *node) bool {
	fd, err := unix.Openat(folder.fd, ".", unix.O_RDONLY|ownFlags, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var entries [1024]byte
	length, _ := unix.Getdents(fd, entries[:])
	_, count, _ := unix.ParseDirent(entries[:max(length, 0)], 1, nil)
	return count > 0
}

func (c *call) rename(fromAt int, fromAddress uint64, toAt int, toAddress uint64, flags uint) error {
	if flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return unix.EINVAL
	}
	fromName, err := c.text(fromAddress)
	if err != nil {
		return err
	}
	toName, err := c.text(toAddress)
	if err != nil {
		return err
	}
	// The kernel renames by name, so both names must keep their type until it has.
	c.names.Lock()
	defer c.names.Unlock()
	from, err := c.resolve(policy.Rename, fromAt, fromName, entry)
	if err != nil {
		return err
	}
	to, err := c.resolve(policy.Rename, toAt, toName, entry)
	exchange := flags&unix.RENAME_EXCHANGE != 0
	switch {
	case err != nil:
		return err
	case !from.exists() || exchange && !to.exists():
		return unix.ENOENT
	case flags&unix.RENAME_NOREPLACE != 0 && to.exists():
		return unix.EEXIST
	case c.Rules.RepacksRefs(from.path, to.path) && from.kind() == policy.File && c.Origins.SameRefs(from.handle()):
		return c.remove(from, 0)
	}
	from.transient = path.Dir(from.path) == path.Dir(to.path)
	arrival, err := c.judgeMove(from, to)
	var back policy.Decision
	if err == nil && exchange {
		back, err = c.judgeMove(to, from)
	}
	if err == nil {
		err = move(from, to, flags, !to.exists() && arrival.Remember != policy.Absent)
	}
	if err != nil {
		return err
	}
	c.Origins.Forget(from.path, from.id(), false)
	if exchange {
		c.remember(back, from)
	} else if to.exists() {
		c.forget(to)
	}
	c.remember(arrival, to)
	return nil
}

// judgeMove judges a file's leaving one name and arriving at another.
func (c *call) judgeMove(from, to *node) (policy.Decision, error) {
	if d, err := c.judge(policy.Rename, from, from.kind()); err != nil {
		return d, err
	}
	op := policy.Create
	if to.exists() {
		op = policy.Write
		if to.kind() == policy.CharDevice || to.kind() == policy.BlockDevice {
			op = policy.Delete
		}
	}
	kind := from.kind()
	if kind == policy.CharDevice || kind == policy.BlockDevice {
		kind = policy.Special // its new name is no device yet
	}
	d, err := c.judge(op, to, kind)
	if err == nil && from.path != to.path && c.Rules.Crosses(from.path, to.path, kind) {
		return d, unix.EXDEV
	}
	return d, err
}

// move renames. With onlyIfAbsent, the decision rested on there being nothing to replace.
func move(from, to *node, flags uint, onlyIfAbsent bool) error {
	var err error = unix.EINVAL
	if onlyIfAbsent {
		err = unix.Renameat2(from.folder, from.name, to.folder, to.name, flags|unix.RENAME_NOREPLACE)
	}
	if errors.Is(err, unix.EINVAL) { // not every file system has that flag
		err = unix.Renameat2(from.folder, from.name, to.folder, to.name, flags)
	}
	if err != nil {
		return err
	}
	// Our lock does not hold another run. If one slipped a folder or a link in, put it back.
	if moved, err := origin.Stat(to.folder, strings.TrimRight(to.name, "/")); err == nil && origin.KindOf(uint32(moved.Mode)) != from.kind() {
		return errors.Join(unix.EBUSY, unix.Renameat2(to.folder, to.name, from.folder, from.name, flags))
	}
	return nil
}
