package collector

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"enforce/audit"
	"enforce/internal/proc"
)

const (
	// watchInterval is how often runs are looked at for lost events, and orphanInterval how often without a connection.
	watchInterval  = time.Second
	orphanInterval = 50 * time.Millisecond
	// lastWordPatience is how long a supervisor may take to reconnect for a run that is over.
	lastWordPatience = time.Minute
	killRounds       = 500
)

func (c *Collector) orphan(r *run) {
	c.mu.Lock()
	r.attended = false
	_, live := c.runs[r.Ticket]
	c.mu.Unlock()
	if live {
		select {
		case c.orphans <- struct{}{}:
		default:
		}
	}
}

func (c *Collector) watch() {
	counting := time.NewTicker(watchInterval)
	defer counting.Stop()
	for again := time.After(0); ; {
		select {
		case <-c.stop:
			return
		case <-counting.C:
			for _, r := range c.list() {
				r.fail(r.review())
			}
			continue
		case <-c.orphans:
		case <-again:
		}
		if again = nil; c.reap() {
			again = time.After(orphanInterval)
		}
	}
}

// reap ends the runs whose supervisors are gone, and reports whether others are without a connection.
func (c *Collector) reap() (waiting bool) {
	for _, r := range c.list() {
		c.mu.Lock()
		over := false
		if !r.attended {
			if r.alone.IsZero() && !r.Warden.alive() {
				r.alone = time.Now()
			}
			over = !r.live() || !r.alone.IsZero() && time.Since(r.alone) > lastWordPatience
			r.attended, waiting = over, waiting || !over // so that it cannot be resumed any more
		}
		c.mu.Unlock()
		if over {
			c.abandon(r)
		}
	}
	return waiting
}

// abandon ends a run in its supervisor's stead.
func (c *Collector) abandon(r *run) {
	c.kill(r)
	err := r.settle(true)
	if r.adopted {
		err = errors.Join(err, r.write(audit.LostEvents(0, "the service was away when the run ended; the user's own log may have more")))
	}
	c.warn(errors.Join(err, r.write(audit.Event{
		Op: audit.Exit, Target: r.Workspace, Decision: audit.Allow, Status: "error", Detail: "its supervisor ended without a last word",
	})))
	c.remove(r, false)
}

// kill ends whatever is left of a run. It matters when the warden has been killed too.
func (c *Collector) kill(r *run) {
	if r.Boot != bootID() {
		return
	}
	if c.kernel != nil {
		c.warn(c.kernel.Revoke(r.Ticket))
	}
	for round, found := 0, true; found && round < killRounds; round++ {
		found = false
		lent := r.Loan.Members()
		for _, pid := range proc.All() {
			if pidfd, err := unix.PidfdOpen(int(pid), 0); err == nil {
				if c.belongs(r, pid, pidfd, slices.Contains(lent, pid)) && identify(pid).alive() {
					found = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) == nil || found
				}
				_ = unix.Close(pidfd)
			}
		}
		if found {
			time.Sleep(2 * time.Millisecond)
		}
	}
}

// belongs knows for certain only with hooks or a cgroup. Otherwise it goes by the
// environment, and a process that has changed that stays, confined and with no broker.
func (c *Collector) belongs(r *run, pid proc.PID, pidfd int, inCgroup bool) bool {
	if r.Snapshot != nil && c.Entry.Decides() {
		return c.kernel.RunOf(pidfd) == r.Ticket
	}
	var stat unix.Stat_t
	if unix.Stat(pid.Path(""), &stat) != nil || int(stat.Uid) != r.UID {
		return false
	}
	if status, _ := pid.Status(); status.Number("NoNewPrivs", 10) == 0 { // unreadable, it is gone
		return false
	}
	environment, _ := proc.ReadTable(pid.Path("environ"))
	return inCgroup || bytes.Contains(append([]byte{0}, environment...), []byte("\x00ENFORCE_RUN="+r.Run+"\x00"))
}

// remove clears everything that a run has taken.
func (c *Collector) remove(r *run, survivors bool) {
	if survivors {
		c.kill(r)
	}
	r.life.Lock()
	defer r.life.Unlock()
	r.ended = true
	err := errors.Join(r.folder.Flush(), r.removeCgroups())
	if c.kernel != nil {
		err = errors.Join(err, c.kernel.Remove(r.Ticket))
	}
	if failed := os.Remove(c.recordOf(r)); !errors.Is(failed, os.ErrNotExist) {
		err = errors.Join(err, failed)
	}
	c.warn(err)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.runs, r.Ticket)
	c.give(r.Owner, r.usage)
	r.outbox.discard()
}

// removeCgroups does not take the supervisor's word that they are empty.
func (r *run) removeCgroups() error {
	if r.Loan.Remove() == nil {
		return nil
	}
	r.collector.kill(r)
	return r.Loan.Remove()
}
