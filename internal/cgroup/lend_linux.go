package cgroup

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
)

// The service makes cgroups for users who may not. Their supervisors only read them.

// serviceLeaf is where a unit's own process lives, since a v2 cgroup with processes cannot hand controllers down.
const serviceLeaf = "service"

// Keeper is the systemd unit that holds the runs' cgroups, beside the service's own.
const Keeper = "enforce-runs.service"

// Kept returns the Keeper's cgroups. While they are absent, runs are measured instead.
func Kept() Parents {
	parents := ownCgroups()
	for controller, folder := range parents {
		parents[controller] = filepath.Join(filepath.Dir(folder), Keeper)
	}
	return parents
}

// Delegated returns where a service without a Keeper makes its runs' cgroups. On v2,
// if the service is alone in its cgroup, it first moves into a leaf to empty that.
func Delegated() Parents {
	own := ownCgroups()
	home := place{own[unifiedKey], true}
	if home.folder == "" || unix.Access(home.file("cgroup.type"), unix.F_OK) != nil {
		return own // the root, which may hold processes
	}
	if filepath.Base(home.folder) == serviceLeaf {
		home.folder = filepath.Dir(home.folder)
	}
	if others := home.members(); len(others) == 0 || slices.Equal(others, []string{strconv.Itoa(os.Getpid())}) {
		home.vacate()
	}
	own[unifiedKey] = home.folder
	return own
}

// vacate moves a v2 cgroup's processes into a leaf, and hands its controllers down.
// If a step fails, runs get no controllers and are measured instead.
func (p place) vacate() {
	if len(bytes.Fields(p.read("cgroup.controllers"))) == 0 {
		return
	}
	leaf := place{p.file(serviceLeaf), true}
	for _, pid := range p.members() {
		_ = os.Mkdir(leaf.folder, 0o755)
		_ = leaf.set("cgroup.procs", pid)
	}
	if len(p.members()) == 0 {
		_ = p.set("cgroup.subtree_control", "+memory")
		_ = p.set("cgroup.subtree_control", "+pids")
	}
}

func (p place) members() []string { return strings.Fields(string(p.read("cgroup.procs"))) }

// Loan is a Group that another process has made and will remove.
type Loan struct {
	// Each is the folder of the cgroup with that controller, or empty.
	CPU, Memory, Pids string
	// Unified is the one among them that is on cgroups v2.
	Unified string
	Made    []string
	// Parent holds it together with other runs of its user, if the user has ceilings.
	Parent string
}

// lend moves a process in, and describes the group.
func (g *Group) lend(pid proc.PID) (loan Loan, err error) {
	g.closeDoors()
	note := func(folder *string, at place) {
		if *folder = at.folder; at.unified {
			loan.Unified = at.folder
		}
	}
	if g.CPU != nil {
		note(&loan.CPU, g.CPU.place)
	}
	if g.Memory != nil {
		note(&loan.Memory, g.Memory.place)
	}
	if g.Pids != nil {
		note(&loan.Pids, g.Pids.place)
	}
	for _, folder := range g.Made {
		// Whatever our umask, the supervisor must be able to read the counters.
		err = errors.Join(err, os.Chmod(folder, 0o755), place{folder: folder}.set("cgroup.procs", strconv.Itoa(int(pid))))
	}
	loan.Made = g.Made
	return loan, err
}

// Group returns the counters of the loan, as far as this process can read them.
func (l Loan) Group() *Group {
	g := &Group{Folder: -1}
	at := func(folder string) (place, bool) {
		return place{folder, folder == l.Unified}, folder != "" && unix.Access(folder+"/cgroup.procs", unix.R_OK) == nil
	}
	if p, ok := at(l.CPU); ok {
		g.CPU = &CPU{p}
	}
	if p, ok := at(l.Memory); ok {
		g.Memory = &Memory{p}
	}
	if p, ok := at(l.Pids); ok {
		g.Pids = &Pids{p}
	}
	return g
}

// Members lists the processes in the loan's cgroups.
func (l Loan) Members() (members []proc.PID) {
	for _, folder := range l.Made {
		members = append(members, proc.Numbers[proc.PID](place{folder: folder}.members())...)
	}
	return members
}

// Remove deletes the cgroups, which must be empty.
func (l Loan) Remove() error {
	err := (&Group{Folder: -1, Made: l.Made}).Remove()
	if l.Parent != "" {
		lending.Lock()
		defer lending.Unlock()
		_ = os.Remove(l.Parent) // unless other runs are in it
	}
	return err
}
