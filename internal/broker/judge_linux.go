package broker

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"enforce/internal/origin"
	"enforce/internal/proc"
	"enforce/policy"
)

// facts answers the policy's questions. For the call's own target it speaks of
// the pinned file, not of whatever has that path by now.
type facts struct {
	*call
	target *node
}

func (f facts) Origin(path string) policy.Origin {
	if number, ok := strings.CutPrefix(path, "/proc/"); ok {
		pid, _ := strconv.Atoi(number)
		member, _ := f.member(proc.PID(pid))
		return fromRunIf(member)
	}
	switch n := f.target; {
	case n == nil || n.path != path:
		return f.Origins.Origin(path)
	case !n.exists():
		return policy.Absent
	case n.kind() == policy.CharDevice:
		device := unix.Mkdev(n.stat.Rdev_major, n.stat.Rdev_minor)
		return fromRunIf(slices.Contains(f.terminals, device) || f.owned.holds(ownedKey{kind: terminal, name: path}))
	default:
		return f.Origins.OriginOf(path, n.id())
	}
}

func (f facts) Packed(ref string, kind policy.Kind) bool { return f.Origins.Packed(ref, kind) }

func fromRunIf(own bool) policy.Origin {
	if own {
		return policy.FromRun
	}
	return policy.Foreign
}

// decide asks the policy about a node. kind is what it is, or will be.
func (c *call) decide(op policy.Op, n *node, kind policy.Kind) policy.Decision {
	if n.path == "" {
		return policy.Decision{Allowed: true} // only a descriptor that the run already holds leads here
	}
	if c.misplacedKernelFile(op, n) {
		return policy.MisplacedKernelFile
	}
	return c.Rules.Decide(policy.Request{Op: op, Path: n.path, Kind: kind, Transient: n.transient}, facts{c, n})
}

// judge is decide for a handler that is about to act: a refusal is recorded and becomes its error.
func (c *call) judge(op policy.Op, n *node, kind policy.Kind) (policy.Decision, error) {
	d := c.decide(op, n, kind)
	if !d.Allowed {
		return d, c.deny(op, n.path, d, unix.EACCES)
	}
	if !c.waiting() {
		return d, unix.ESRCH
	}
	return d, nil
}

// misplacedKernelFile spots a second mount of /proc or /sys, which the policy would take for ordinary files.
func (c *call) misplacedKernelFile(op policy.Op, n *node) bool {
	if !n.exists() || n.stat.Dev_major != 0 || policy.Within(n.path, "/proc") || policy.Within(n.path, "/sys") {
		return false
	}
	system, known := c.fileSystems[n.id().Device]
	if !known {
		var stat unix.Statfs_t
		if unix.Fstatfs(n.fd, &stat) != nil {
			return true
		}
		system = stat.Type
		c.fileSystems[n.id().Device] = system
	}
	switch system {
	case unix.PROC_SUPER_MAGIC:
		return op != policy.Read || n.kind() != policy.Folder
	case unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC:
		return op != policy.Read
	}
	return false
}

// remember notes the origin of a file that was just made under the decision, at n's name.
func (c *call) remember(d policy.Decision, n *node) {
	if c.Origins.Made(n.path); d.Remember == policy.Absent {
		return
	}
	if stat, err := origin.Stat(n.folder, strings.TrimRight(n.name, "/")); err == nil {
		c.Origins.Remember(n.path, origin.IDOf(&stat), d.Remember)
	}
}

// forget notes that a file has been removed or replaced.
func (c *call) forget(n *node) {
	c.Origins.Forget(n.path, n.id(), n.stat.Nlink <= 1 || n.kind() == policy.Folder)
}

// safeMode keeps root from leaving a program that would make others root.
func (c *call) safeMode(mode uint32) uint32 {
	if c.uid == 0 {
		return mode &^ (unix.S_ISUID | unix.S_ISGID)
	}
	return mode
}
