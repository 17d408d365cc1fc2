package broker

import (
	"errors"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"enforce/internal/origin"
	"enforce/policy"
)

// node is what a path names, pinned by descriptors.
type node struct {
	folder int    // the open folder that holds it; -1 if it was reached through a descriptor
	name   string // its name there, with the caller's trailing slash
	fd     int    // the file itself, opened with O_PATH; -1 if it does not exist
	stat   unix.Statx_t
	path   string // "" for a pipe, a socket or anything else without one
	// descriptor is its number in /proc/PID/fd, if that was the last step; otherwise -1.
	descriptor int
	// viaProc says that the way led through a link of /proc, which means something else to us than to the caller.
	viaProc   bool
	transient bool // as in policy.Request
	unlinked  bool // it has no name left
}

func (n *node) exists() bool { return n.fd >= 0 }

func (n *node) id() origin.ID { return origin.IDOf(&n.stat) }

func (n *node) kind() policy.Kind { return origin.KindOf(uint32(n.stat.Mode)) }

// handle is a path that leads to exactly the pinned file, for calls that take no descriptor.
func (n *node) handle() string { return "/proc/self/fd/" + strconv.Itoa(n.fd) }

// following says what a symlink at the end of a path stands for.
type following int

const (
	follow   following = iota // its target
	noFollow                  // itself, unless a slash follows
	entry                     // itself: the call makes or removes the name
)

const (
	pinFlags = unix.O_PATH | unix.O_CLOEXEC
	maxLinks = 40 // as in the kernel
)

// resolve walks a path as the kernel would for the caller. The kernel never
// follows a symlink for us, since /proc/self would mean the supervisor. Only
// the last name may be missing.
func (c *call) resolve(op policy.Op, at int, name string, last following) (*node, error) {
	if name == "" {
		return nil, unix.ENOENT
	}
	n := &node{folder: c.root, descriptor: -1}
	if !path.IsAbs(name) {
		var err error
		if n.folder, err = c.pinDescriptor(at); err != nil {
			return nil, err
		}
	}
	for range maxLinks + 1 {
		rest, err := c.walk(n, name)
		if err != nil {
			return nil, err
		}
		if n.path, err = c.pathIn(op, n); err != nil {
			return nil, err
		}
		slash := strings.HasSuffix(n.name, "/")
		if !n.exists() || n.kind() != policy.Symlink || rest == "" && (last == entry || last == noFollow && !slash) {
			if slash && last != entry && n.exists() && n.kind() != policy.Folder {
				return nil, unix.ENOTDIR
			}
			return n, nil
		}
		if d := c.Rules.Through(n.path, op, facts{c, n}); !d.Allowed {
			return nil, c.deny(op, n.path, d, unix.EACCES)
		}
		n.viaProc = n.viaProc || n.id().Device == c.procDevice
		if rest != "" || slash {
			rest = "/" + rest
		}
		switch {
		case !c.isMagic(n):
			name, err = c.linkText(n)
		case rest == "":
			return c.jump(op, n)
		default:
			name = "."
			n.folder, err = c.keep(unix.Openat(n.folder, strings.TrimRight(n.name, "/"), pinFlags, 0))
		}
		if name += rest; err != nil {
			return nil, err
		}
		c.release(n.fd)
	}
	return nil, unix.ELOOP
}

// walk moves n along name, up to its last component or its first symlink, and returns what is left.
func (c *call) walk(n *node, name string) (rest string, err error) {
	enter := func(folder int) {
		c.release(n.folder)
		n.folder = folder
	}
	if path.IsAbs(name) {
		enter(c.root)
		if name = strings.TrimLeft(name, "/"); name == "" {
			name = "."
		}
	}
	if parent, _ := path.Split(strings.TrimRight(name, "/")); parent != "" {
		how := unix.OpenHow{Flags: pinFlags | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_SYMLINKS}
		if folder, err := c.keep(unix.Openat2(n.folder, parent, &how)); err == nil {
			enter(folder)
			name = name[len(parent):]
		} else if !errors.Is(err, unix.ELOOP) {
			return "", err
		}
	}
	for {
		first, after, _ := strings.Cut(name, "/")
		if n.name, rest = first, strings.TrimLeft(after, "/"); rest == "" {
			n.name = name
		}
		n.fd, err = c.keep(unix.Openat(n.folder, first, pinFlags|unix.O_NOFOLLOW, 0))
		if errors.Is(err, unix.ENOENT) && rest == "" {
			n.fd = -1
			return "", nil
		}
		if err == nil {
			n.stat, err = origin.Stat(n.fd, "")
		}
		if err != nil || rest == "" || n.kind() == policy.Symlink {
			return rest, err
		}
		enter(n.fd)
		name = rest
	}
}

// pathIn returns the path of a node that has a folder.
func (c *call) pathIn(op policy.Op, n *node) (string, error) {
	name := strings.TrimRight(n.name, "/")
	if name == "." || name == ".." {
		if !n.exists() {
			return "", unix.ENOENT
		}
		return c.pathOf(op, n.fd)
	}
	folder, err := c.pathOf(op, n.folder)
	return strings.TrimSuffix(folder, "/") + "/" + name, err
}

// pathOf asks the kernel where one of our descriptors is now.
func (c *call) pathOf(op policy.Op, fd int) (string, error) {
	if fd == c.root {
		return "/", nil
	}
	found, err := c.readlink(c.ownFiles, strconv.Itoa(fd))
	if errors.Is(err, unix.ENAMETOOLONG) {
		d := policy.Decision{Rule: "broker: too deep to judge", Advice: "keep paths under 4096 bytes"}
		return "", c.deny(op, "a path of over 4096 bytes", d, unix.ENAMETOOLONG)
	}
	return found, err
}

func (c *call) readlink(folder int, name string) (string, error) {
	n, err := unix.Readlinkat(folder, name, c.buffer[:])
	if err != nil {
		return "", err
	}
	return string(c.buffer[:n]), nil
}

// linkText returns where an ordinary symlink leads for the caller.
func (c *call) linkText(n *node) (string, error) {
	if n.path == "/proc/self" || n.path == "/proc/thread-self" {
		process, err := c.process()
		if n.path == "/proc/self" {
			return strconv.Itoa(int(process)), err
		}
		return process.Path("task/" + strconv.Itoa(int(c.caller))), err
	}
	// The kernel may refuse to follow another user's link in a shared folder.
	if owner := int(n.stat.Uid); owner != c.uid && owner != 0 {
		var stat unix.Stat_t
		if err := unix.Fstatat(n.folder, n.name, &stat, 0); errors.Is(err, unix.EACCES) {
			return "", err
		}
	}
	return c.readlink(n.fd, "")
}

// isMagic spots the links of /proc/PID, which lead to an open file and not to a path.
func (c *call) isMagic(n *node) bool {
	rest, ok := strings.CutPrefix(n.path, "/proc/")
	return ok && n.id().Device == c.procDevice && rest[0] >= '0' && rest[0] <= '9'
}

func (c *call) jump(op policy.Op, link *node) (*node, error) {
	fd, err := c.keep(unix.Openat(link.folder, link.name, pinFlags, 0))
	if err != nil {
		return nil, err
	}
	n, err := c.describe(op, fd)
	if number, notNumber := strconv.Atoi(link.name); err == nil && notNumber == nil {
		n.descriptor = number
	}
	return n, err
}

func (c *call) descriptorPath(fd int) string {
	if fd == unix.AT_FDCWD {
		return c.pid().Path("cwd")
	}
	return c.pid().Path("fd/" + strconv.Itoa(fd))
}

// pinDescriptor opens what one of the caller's descriptors, or its working folder, refers to.
func (c *call) pinDescriptor(fd int) (int, error) {
	pinned, err := c.keep(unix.Open(c.descriptorPath(fd), pinFlags, 0))
	if errors.Is(err, unix.ENOENT) {
		return -1, unix.EBADF
	}
	return pinned, err
}

func (c *call) resolveDescriptor(op policy.Op, fd int) (*node, error) {
	pinned, err := c.pinDescriptor(fd)
	if err != nil {
		return nil, err
	}
	return c.describe(op, pinned)
}

// describe makes a node of one of our descriptors.
func (c *call) describe(op policy.Op, fd int) (n *node, err error) {
	n = &node{folder: -1, fd: fd, descriptor: -1}
	if n.path, err = c.pathOf(op, fd); err != nil {
		return nil, err
	}
	if n.stat, err = origin.Stat(fd, ""); err != nil {
		return nil, err
	}
	// A file is judged by the name that it had, unless that is really what it is called.
	if former, ok := strings.CutSuffix(n.path, " (deleted)"); ok {
		if named, err := origin.Stat(unix.AT_FDCWD, n.path); err != nil || origin.IDOf(&named) != n.id() {
			n.path, n.unlinked = former, n.stat.Nlink == 0
		}
	}
	if !path.IsAbs(n.path) || n.unlinked && strings.HasPrefix(n.path, "/memfd:") {
		n.path = ""
	}
	return n, nil
}

// resolveEntry serves calls that make or remove the name at an address in the caller's memory.
func (c *call) resolveEntry(op policy.Op, at int, address uint64) (*node, error) {
	name, err := c.text(address)
	if err != nil {
		return nil, err
	}
	return c.resolve(op, at, name, entry)
}

// resolveExisting serves calls that take AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH.
func (c *call) resolveExisting(op policy.Op, at int, address uint64, flags int) (*node, error) {
	if flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return nil, unix.EINVAL
	}
	name, err := c.text(address)
	if err != nil {
		return nil, err
	}
	if name == "" && flags&unix.AT_EMPTY_PATH != 0 {
		return c.resolveDescriptor(op, at)
	}
	last := follow
	if flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		last = noFollow
	}
	n, err := c.resolve(op, at, name, last)
	if err == nil && !n.exists() {
		return nil, unix.ENOENT
	}
	return n, err
}
