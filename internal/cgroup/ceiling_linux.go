package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
	"enforce/policy"
)

// The limits of a v2 cgroup that can be copied, and those that cannot.
var (
	copied   = []string{"memory.max", "memory.high", "memory.swap.max", "pids.max"}
	uncopied = []string{"cpu.max", "cpuset.cpus", "cpuset.mems", "io.max"}
)

// lending keeps a user's parent cgroup from being removed while another run is put in it.
var lending sync.Mutex

// Lend makes cgroups for a user's process and moves it in. Nobody is given a way to move another.
//
// Moving must not lift what is set on the cgroups that it leaves. On v1 the new ones lie beneath
// those. On v2 they cannot, so the ceilings are copied; where one cannot be, the loan has no v2 cgroup.
func (own Parents) Lend(name string, limits policy.Limits, pid proc.PID, uid int) (Loan, error) {
	lending.Lock()
	defer lending.Unlock()
	parents, home := cgroupsOf(pid), place{own[unifiedKey], true}
	if filepath.Base(home.folder) == Keeper {
		home.vacate() // for each run, because a Keeper that has been restarted has a new cgroup
	}
	// Only the administrator's go on the shared parent: by varying their own, a user could get any number of parents.
	administrators, users, ok := home.ceilingsOver(parents[unifiedKey])
	if parents[unifiedKey] = ""; ok && (len(administrators)+len(users) == 0 || home.handsDown("memory") && home.handsDown("pids")) {
		parents[unifiedKey] = home.limitedChild(administrators, uid)
	}
	loan, err := parents.New(name, limits).lend(pid)
	if loan.Unified != "" {
		err = errors.Join(err, users.impose(place{loan.Unified, true}))
	}
	if parent := parents[unifiedKey]; parent != home.folder && parent != "" {
		loan.Parent = parent
		_ = os.Remove(parent) // if no cgroup was made in it
	}
	return loan, err
}

// ceilings has the tightest value of each limit, by its file.
type ceilings map[string]int64

func (p place) ceiling(file string) (value int64, set bool) {
	value, err := strconv.ParseInt(strings.TrimSpace(string(p.read(file))), 10, 64)
	return value, err == nil // otherwise it is "max", or absent
}

// ceilingsOver returns what limits the cgroup left and not p, by who can have set it.
func (p place) ceilingsOver(left string) (administrators, users ceilings, ok bool) {
	administrators, users = ceilings{}, ceilings{}
	for at := (place{left, true}); p.folder != "" && filepath.IsAbs(at.folder); at.folder = filepath.Dir(at.folder) {
		if policy.Within(p.folder, at.folder) {
			return administrators, users, true
		}
		for _, file := range uncopied {
			if value := strings.TrimSpace(string(at.read(file))); value != "" && !strings.HasPrefix(value, "max") {
				return nil, nil, false
			}
		}
		for _, file := range copied {
			var stat unix.Stat_t
			whose := administrators
			if unix.Stat(at.file(file), &stat) == nil && stat.Uid != 0 {
				whose = users
			}
			if value, set := at.ceiling(file); set {
				if known, seen := whose[file]; !seen || value < known {
					whose[file] = value
				}
			}
		}
	}
	return nil, nil, false
}

// impose only ever tightens.
func (c ceilings) impose(on place) (err error) {
	for file, value := range c {
		if present, set := on.ceiling(file); !set || value < present {
			err = errors.Join(err, on.set(file, strconv.FormatInt(value, 10)))
		}
	}
	return err
}

// limitedChild returns the cgroup for all runs of a user with those ceilings, or "".
func (p place) limitedChild(c ceilings, uid int) string {
	if len(c) == 0 {
		return p.folder
	}
	name := fmt.Sprint("enforce-user-", uid)
	for _, file := range copied {
		name += fmt.Sprint("-", c[file])
	}
	child := place{p.file(name), true}
	_ = os.Mkdir(child.folder, 0o755) // it may be there; if not, the next step fails
	if errors.Join(os.Chmod(child.folder, 0o755), c.impose(child), child.set("cgroup.subtree_control", "+memory +pids")) == nil {
		return child.folder
	}
	_ = os.Remove(child.folder) // unless other runs are in it
	return ""
}
