package collector

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"enforce/audit"
)

// A run's denials may take maxBurst bytes of the log at once, and then budgetRate a second, so that it cannot fill root's disk.
const (
	maxBurst   = 128 << 20
	budgetRate = 16 << 10
	lineFrame  = 400 // about what a line takes besides its texts
)

// account makes sure that each of a run's refusals is in the log, as an event or in the count of a lost one.
type account struct {
	made atomic.Uint64 // new entries that have been passed on

	mu      sync.Mutex
	logged  uint64 // of the kernel's refusals; those skipped count too
	lost    uint64 // the kernel's count of lost ones when we last settled
	skipped int    // for want of budget, and not yet counted in the log
	room    int64
	filled  time.Time
}

func (a *account) afford(e audit.Event) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	now, size := time.Now(), int64(lineFrame+len(e.Exe)+len(e.Target)+len(e.Rule)+len(e.Hint)+len(e.Detail))
	a.room, a.filled = min(maxBurst, a.room+int64(now.Sub(a.filled).Seconds()*budgetRate)), now
	if a.room < size {
		a.skipped += e.Denials()
		return false
	}
	a.room -= size
	return true
}

func (r *run) writeWithinBudget(e audit.Event) error {
	if e.Denials() > 0 && !r.account.afford(e) {
		return nil
	}
	return r.write(e)
}

func (r *run) writeSkipped() error {
	r.account.mu.Lock()
	skipped := r.account.skipped
	r.account.skipped = 0
	r.account.mu.Unlock()
	if skipped == 0 {
		return nil
	}
	return errors.Join(r.write(audit.LostEvents(skipped, "the run has used up its share of the log")), r.addLogged(0))
}

// addLogged keeps the count in a pinned map, so that it outlasts a kill. What has been skipped is not in the log yet.
func (r *run) addLogged(count uint64) error {
	a := &r.account
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.logged += count; r.rules.Load() == nil {
		return nil
	}
	return r.collector.kernel.SetLogged(r.Ticket, a.logged-min(a.logged, uint64(a.skipped)))
}

// writeReported writes an event from the kernel.
func (r *run) writeReported(e audit.Event) error {
	if err := r.writeWithinBudget(e); err != nil {
		return err
	}
	return r.addLogged(uint64(e.Denials()))
}

// errStopping says that the next service will find the rest in the buffer.
var errStopping = errors.New("the service is stopping")

// settle returns once every refusal so far is accounted for, and tells the supervisor how many there were.
// Unless the run is over, a service that is stopping leaves that to the next.
func (r *run) settle(over bool) error {
	kernel, a := r.collector.kernel, &r.account
	if r.rules.Load() == nil {
		return r.writeSkipped()
	}
	tally, err := kernel.Tally(r.Ticket), r.folder.Flush()
	a.mu.Lock()
	waiting := a.logged < tally.Sent+tally.Lost || a.made.Load() < tally.Made
	a.mu.Unlock()
	if waiting { // otherwise another run's flood does not hold this one up
		if !kernel.Drain() && !over && r.collector.stopping() {
			return errStopping
		}
		err = errors.Join(err, r.folder.Flush())
	}
	r.outbox.count(tally.Sent + tally.Lost)
	a.mu.Lock()
	missing := max(a.logged, tally.Sent+tally.Lost) - a.logged
	a.logged, a.lost = a.logged+missing, tally.Lost
	a.mu.Unlock()
	if missing > 0 {
		r.denials.Add(int64(missing))
		err = errors.Join(err, r.write(audit.LostEvents(int(missing), "the kernel's buffer was full, or the service went away")), r.addLogged(0))
	}
	return errors.Join(err, r.writeSkipped())
}

// review settles a run that has lost events, without waiting for its end.
func (r *run) review() error {
	r.life.Lock()
	defer r.life.Unlock()
	r.account.mu.Lock()
	known := r.account.lost
	r.account.mu.Unlock()
	switch {
	case r.ended:
		return nil
	case r.rules.Load() != nil && r.collector.kernel.Tally(r.Ticket).Lost > known:
		return r.settle(false)
	}
	return r.writeSkipped()
}
