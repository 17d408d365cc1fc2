// Package cgroup gives a run its own control groups, beneath those that enforce
// was started in, on cgroups v1, v2 or a mix.
package cgroup

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
	"enforce/policy"
)

// Group is the cgroups of one run. A controller that could not be had is nil,
// and the caller must keep that limit by other means.
type Group struct {
	// Folder is the open v2 cgroup to start the command in, or -1.
	Folder int
	// Tasks are the open files through which the command joins the other cgroups.
	Tasks []int
	// Made lists the folders to remove.
	Made []string

	CPU    *CPU
	Memory *Memory
	Pids   *Pids
}

// place is a cgroup's folder.
type place struct {
	folder  string
	unified bool
}

// New makes the cgroups that the limits need, as far as this process may.
func New(name string, limits policy.Limits) *Group {
	if !Wanted(limits) {
		return &Group{Folder: -1}
	}
	return ownCgroups().New(name, limits)
}

// Wanted reports whether a cgroup could hold one of the limits.
func Wanted(limits policy.Limits) bool { return limits.CPU > 0 || limits.Memory > 0 || limits.Pids > 0 }

// Holds reports whether the group holds each of the limits that a cgroup can.
func (g *Group) Holds(limits policy.Limits) bool {
	return (limits.CPU == 0 || g.CPU != nil) && (limits.Memory == 0 || g.Memory != nil) && (limits.Pids == 0 || g.Pids != nil)
}

// New makes the cgroups that the limits need beneath these.
func (own Parents) New(name string, limits policy.Limits) *Group {
	g := &Group{Folder: -1}
	if limits.CPU > 0 {
		if at, ok := g.enter(own, "cpuacct", name); ok {
			g.CPU = &CPU{at}
		}
	}
	if limits.Memory > 0 {
		if at, ok := g.enter(own, "memory", name); ok && (Memory{at}).limit(limits.Memory) == nil {
			g.Memory = &Memory{at}
		}
	}
	if limits.Pids > 0 {
		if at, ok := g.enter(own, "pids", name); ok && at.set("pids.max", strconv.Itoa(int(limits.Pids))) == nil {
			g.Pids = &Pids{at}
		}
	}
	return g
}

// enter makes the run's cgroup in the hierarchy that has the controller.
func (g *Group) enter(own Parents, controller, name string) (place, bool) {
	parent := place{folder: own[controller]}
	if parent.folder == "" {
		parent = place{own[unifiedKey], true}
	}
	if parent.folder == "" || unix.Access(parent.file("cgroup.procs"), unix.W_OK) != nil {
		return place{}, false
	}
	if parent.unified && controller != "cpuacct" && !parent.handsDown(controller) {
		return place{}, false
	}
	at := place{parent.file(name), parent.unified}
	if slices.Contains(g.Made, at.folder) {
		return at, true
	}
	if os.Mkdir(at.folder, 0o755) != nil {
		return place{}, false
	}
	g.Made = append(g.Made, at.folder)
	// Starting inside is much quicker than moving in, but containers often refuse the call that does it.
	if at.unified && hasClone3() {
		folder, err := unix.Open(at.folder, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		g.Folder = folder
		return at, err == nil
	}
	members := "tasks"
	if at.unified {
		members = "cgroup.procs"
	}
	tasks, err := unix.Open(at.file(members), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		g.Tasks = append(g.Tasks, tasks)
	}
	return at, err == nil
}

func hasClone3() bool {
	_, _, errno := unix.RawSyscall(unix.SYS_CLONE3, 0, 0, 0)
	return errno == unix.EINVAL
}

// handsDown reports whether children of a v2 cgroup get the controller. Among
// cgroups that hold processes, only the root, which has no type, can turn one on.
func (p place) handsDown(controller string) bool {
	if slices.ContainsFunc(bytes.Fields(p.read("cgroup.subtree_control")), func(c []byte) bool { return string(c) == controller }) {
		return true
	}
	return unix.Access(p.file("cgroup.type"), unix.F_OK) != nil && p.set("cgroup.subtree_control", "+"+controller) == nil
}

// Remove deletes the cgroups, which must be empty.
func (g *Group) Remove() error {
	g.closeDoors()
	var errs []error
	for _, folder := range g.Made {
		if err := os.Remove(folder); !errors.Is(err, os.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (g *Group) closeDoors() {
	for _, fd := range append(g.Tasks, g.Folder) {
		_ = unix.Close(fd)
	}
	g.Tasks, g.Folder = nil, -1
}

func (p place) file(name string) string { return filepath.Join(p.folder, name) }

func (p place) set(name, value string) error {
	file, err := os.OpenFile(p.file(name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

func (p place) read(name string) proc.Table {
	table, _ := proc.ReadTable(p.file(name)) // a missing counter reads as zero
	return table
}

func (p place) number(name string) int64 {
	n, _ := strconv.ParseInt(string(bytes.TrimSpace(p.read(name))), 10, 64)
	return n
}

// CPU counts processor time.
type CPU struct{ place }

// Used returns the time of every process that the run ever had.
func (c CPU) Used() time.Duration {
	if c.unified {
		return time.Duration(c.read("cpu.stat").Number("usage_usec", 10)) * time.Microsecond
	}
	return time.Duration(c.number("cpuacct.usage"))
}

// Memory holds the memory limit. The kernel drops file cache before it counts a run as over.
type Memory struct{ place }

func (m Memory) limit(size policy.Size) error {
	bytes := strconv.FormatInt(int64(size), 10)
	limit, noSwap := "memory.limit_in_bytes", [2]string{"memory.swappiness", "0"}
	if m.unified {
		limit, noSwap = "memory.max", [2]string{"memory.swap.max", "0"}
	}
	if err := m.set(noSwap[0], noSwap[1]); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return m.set(limit, bytes)
}

// Exceeded reports whether the kernel has killed a process for want of memory.
func (m Memory) Exceeded() bool {
	events := "memory.oom_control"
	if m.unified {
		events = "memory.events"
	}
	return m.read(events).Number("oom_kill", 10) > 0
}

// Used returns the bytes in use now, without file cache.
func (m Memory) Used() int64 {
	stat, anonymous := m.read("memory.stat"), "rss"
	if m.unified {
		anonymous = "anon"
	}
	return int64(stat.Number(anonymous, 10) + stat.Number("shmem", 10))
}

// Pids holds the limit on processes and threads.
type Pids struct{ place }

// Exceeded reports whether the kernel has refused the run a process or a thread.
func (p Pids) Exceeded() bool { return p.read("pids.events").Number("max", 10) > 0 }
