package collector

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"enforce/bpf"
	"enforce/internal/cgroup"
	"enforce/internal/control"
	"enforce/internal/host"
	"enforce/internal/proc"
	"enforce/policy"
)

// record is what a restart needs to know of a run. It means nothing after a reboot.
type record struct {
	control.RunStatus
	Layout int        `json:"layout"`
	Boot   string     `json:"boot"`
	Ticket bpf.Ticket `json:"ticket"`
	// Owner is the user who started it.
	Owner      int         `json:"owner"`
	Supervisor process     `json:"supervisor"`
	Warden     process     `json:"warden"`
	Loan       cgroup.Loan `json:"loan"`

	// Snapshot is nil unless the kernel holds the run or reports on it.
	Snapshot *host.Snapshot `json:"snapshot,omitzero"`
	Share    bpf.Share      `json:"share"`
	Imposed  policy.Files   `json:"imposed"`
	// Done is the supervisor's last request that has been carried out.
	Done uint64 `json:"done"`
}

var bootID = sync.OnceValue(func() string {
	id, _ := proc.ReadTable("/proc/sys/kernel/random/boot_id") // without it, a process's start time must do
	return strings.TrimSpace(string(id))
})

func (c *Collector) records() string        { return filepath.Join(c.State, "runs") }
func (c *Collector) recordOf(r *run) string { return filepath.Join(c.records(), r.Run+".json") }

func (c *Collector) save(r *run) error {
	stored := r.record
	stored.Denials = int(r.denials.Load())
	data, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	// A root's run has no capabilities, so it cannot read a write-only file, and learn another run's ticket.
	const mode = 0o200
	if !r.saved {
		r.saved = true
		return os.WriteFile(c.recordOf(r), data, mode)
	}
	if err = os.WriteFile(c.recordOf(r)+".new", data, mode); err != nil {
		return err
	}
	return os.Rename(c.recordOf(r)+".new", c.recordOf(r))
}

func (r *run) live() bool { return r.Boot == bootID() && r.Supervisor.alive() }

func (c *Collector) readRecords(tidy bool) (runs []*run, err error) {
	files, err := os.ReadDir(c.records())
	for _, file := range files {
		name := filepath.Join(c.records(), file.Name())
		if id, _, _ := strings.Cut(file.Name(), ".json"); !isRunID(id) {
			continue // it is not ours
		}
		var stored record
		data, failed := os.ReadFile(name)
		if err = errors.Join(err, failed); failed != nil {
			continue
		}
		// A crash can leave half of one. Its run is then taken for a stray.
		if json.Unmarshal(data, &stored) != nil || file.Name() != stored.Run+".json" {
			if tidy {
				err = errors.Join(err, os.Remove(name))
			}
			continue
		}
		runs = append(runs, c.newRun(stored))
	}
	return runs, err
}

// adopt attaches, and takes over the runs on record. It never detaches programs that a run relies on.
func (c *Collector) adopt() error {
	runs, err := c.readRecords(true)
	if err != nil {
		return err
	}
	relying := slices.DeleteFunc(slices.Clone(runs), func(r *run) bool { return r.Snapshot == nil || r.Boot != bootID() })
	if slices.ContainsFunc(relying, func(r *run) bool { return r.Layout != bpf.Layout && r.live() }) {
		return errors.New("runs of another version of enforce are live, and stay confined; let them end, then start the service")
	}
	if len(relying) > 0 {
		c.Entries = slices.DeleteFunc(slices.Clone(c.Entries), func(e bpf.Entry) bool { return e.Decides() != (relying[0].Guard == "bpf") })
	}
	if err = c.attach(); len(relying) > 0 && c.kernel == nil {
		return fmt.Errorf("%d runs rely on programs in the kernel that it cannot take over, and stay confined: %w", len(relying), c.Lacking)
	} else if err != nil {
		return errors.Join(err, c.unpinUnless(len(runs) > 0))
	}
	var inKernel []bpf.Ticket
	if c.kernel != nil {
		if inKernel, err = c.kernel.Adopt(); err != nil {
			return err
		}
	}
	for _, r := range runs {
		r.adopted, r.saved, r.usage = true, true, usage{runs: 1}
		c.runs[r.Ticket] = r
		c.give(r.Owner, usage{runs: -1})
		if slices.Contains(inKernel, r.Ticket) && r.Snapshot != nil {
			c.warn(r.recompile())
		}
	}
	for _, ticket := range inKernel {
		if c.runs[ticket] == nil {
			stray := c.newRun(record{Boot: bootID(), Ticket: ticket, Snapshot: &host.Snapshot{}, RunStatus: control.RunStatus{UID: -1}})
			c.kill(stray)
			c.warn(c.kernel.Remove(ticket))
		}
	}
	return nil
}

func (c *Collector) unpinUnless(needed bool) error {
	if needed {
		return nil
	}
	return bpf.Unpin(c.State)
}

// recompile finds the rules that explain a run's events. The kernel's table stays
// as it is, since the supervisor's own share of the work does too.
func (r *run) recompile() error {
	c := r.collector
	rules, weight, err := r.Snapshot.Compile(r.Imposed, quota.bytes)
	if err != nil {
		return err
	}
	r.rules.Store(rules)
	r.account.logged = c.kernel.Logged(r.Ticket)
	r.redactor = redactorOf(c.kernel.Keepsake(r.Ticket))
	r.usage.entries, r.usage.bytes = c.kernel.Size(r.Ticket), weight
	c.give(r.Owner, usage{entries: -r.usage.entries, bytes: -weight})
	return nil
}

// CheckIdle fails if the state folder knows of a run that is still live.
func CheckIdle(state string) error {
	runs, err := (&Collector{Config: Config{State: state}}).readRecords(false)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if live := slices.DeleteFunc(runs, func(r *run) bool { return !r.live() }); len(live) > 0 {
		return fmt.Errorf("%d runs are live, and rely on the service; list them with enforce status, end them and try again", len(live))
	}
	return err
}

// Clear removes a stopped service's state folder, and detaches what it has left.
func Clear(state string) error {
	if err := CheckIdle(state); err != nil {
		return err
	}
	// Processes may have outlived their supervisors. They must not outlive their hooks.
	if records, _ := os.ReadDir(filepath.Join(state, "runs")); len(records) > 0 {
		entries, _ := bpf.ParseEntries("")
		c, err := Open(Config{State: state, Entries: entries})
		if err == nil {
			_, err = c.Close()
		}
		if err != nil {
			return err
		}
	}
	if err := bpf.Unpin(state); err != nil {
		return err
	}
	return os.RemoveAll(state)
}
