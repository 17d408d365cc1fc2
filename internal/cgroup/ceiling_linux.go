package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"enforce/internal/proc"
	"enforce/policy"
)

// ceilings keeps a user's parent cgroup from being removed while another run is put in it.
var ceilings sync.Mutex

// Lend makes cgroups for a user's process and moves it in. Nobody is given a way to move another.
//
// Moving must not lift what the administrator has set on the cgroups that it leaves. On v1 the new
// ones lie beneath those. On v2 they cannot, so they get a parent with the same ceilings; where
// a limit cannot be copied, the loan has no v2 cgroup.
func (own Parents) Lend(name string, limits policy.Limits, pid proc.PID, uid int) (Loan, error) {
	ceilings.Lock()
	defer ceilings.Unlock()
	parents := cgroupsOf(pid)
	left, home := parents[unifiedKey], place{own[unifiedKey], true}
	if filepath.Base(home.folder) == Keeper {
		home.vacate() // for each run, because a Keeper that has been restarted has a new cgroup
	}
	parents[unifiedKey] = home.beneathCeilings(left, uid)
	loan, err := parents.New(name, limits).lend(pid)
	if parent := parents[unifiedKey]; parent != home.folder && parent != "" {
		loan.Parent = parent
		_ = os.Remove(parent) // if no cgroup was made in it
	}
	return loan, err
}

// beneathCeilings returns a cgroup in p that is limited as tightly as the one that a process leaves, or "".
func (p place) beneathCeilings(left string, uid int) string {
	tightest := map[string]int64{}
	for at := (place{left, true}); filepath.IsAbs(at.folder) && !policy.Within(p.folder, at.folder); at.folder = filepath.Dir(at.folder) {
		for _, uncopied := range []string{"cpu.max", "cpuset.cpus", "cpuset.mems", "io.max"} {
			if value := strings.TrimSpace(string(at.read(uncopied))); value != "" && !strings.HasPrefix(value, "max") {
				return ""
			}
		}
		for _, file := range []string{"memory.max", "memory.high", "pids.max"} {
			if value, err := strconv.ParseInt(strings.TrimSpace(string(at.read(file))), 10, 64); err == nil {
				if known, ok := tightest[file]; !ok || value < known {
					tightest[file] = value
				}
			}
		}
	}
	if left == "" || p.folder == "" {
		return ""
	} else if len(tightest) == 0 {
		return p.folder
	}
	parent := place{p.file(fmt.Sprintf("enforce-user-%d-%d-%d-%d", uid, tightest["memory.max"], tightest["memory.high"], tightest["pids.max"])), true}
	_ = os.Mkdir(parent.folder, 0o755) // it may be there; if not, the next step fails
	usable := p.handsDown("memory") && p.handsDown("pids") && os.Chmod(parent.folder, 0o755) == nil
	for file, value := range tightest {
		usable = usable && parent.set(file, strconv.FormatInt(value, 10)) == nil
	}
	if usable && parent.set("cgroup.subtree_control", "+memory +pids") == nil {
		return parent.folder
	}
	_ = os.Remove(parent.folder) // unless other runs are in it
	return ""
}
