package collector

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"enforce/audit"
	"enforce/bpf"
	"enforce/internal/control"
	"enforce/internal/secret"
	"enforce/policy"
)

// run is a live run.
type run struct {
	record
	collector *Collector
	rules     atomic.Pointer[policy.Rules] // nil unless the kernel reports on it
	redactor  secret.Redactor
	folder    audit.Folder
	outbox    outbox
	denials   atomic.Int64
	done      uint64 // the supervisor's last request

	life  sync.Mutex // held to change its rules, to save it or to end it
	saved bool
	ended bool

	// The collector's lock guards these.
	usage    usage
	attended bool      // its supervisor is connected
	adopted  bool      // and has not been since we started
	alone    time.Time // since when it has been seen without a warden
}

func (c *Collector) newRun(stored record) *run {
	r := &run{record: stored, collector: c, outbox: outbox{changed: make(chan struct{}, 1)}}
	r.folder.Write, r.folder.Failed = r.write, r.fail
	r.denials.Store(int64(stored.Denials))
	return r
}

func (c *Collector) list() []*run {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.runs))
}

// write puts an event in the log, in the name that we know the run by.
func (r *run) write(e audit.Event) error {
	e.Run, e.Agent, e.UID, e.Guard = r.Run, r.Agent, r.UID, r.Guard
	if e.PID == 0 {
		e.PID = r.PID
	}
	return r.collector.write(e)
}

// fail has the supervisor end the run.
func (r *run) fail(err error) {
	if err != nil {
		r.outbox.add(control.Notice{Error: oneLine(err)})
	}
}

// handle takes an event from the kernel.
func (c *Collector) handle(event bpf.Event) {
	c.mu.Lock()
	r := c.runs[event.Run]
	c.mu.Unlock()
	if r == nil || r.rules.Load() == nil { // the canary's
		return
	}
	if made := event.Made(); made != "" {
		r.outbox.add(control.Notice{Made: []byte(made)})
		return
	}
	d := event.Denial(r.rules.Load()).Redacted(r.redactor)
	e := d.Event()
	e.Time = event.Time()
	r.denials.Add(1)
	r.fail(r.folder.Add(e))
	r.outbox.add(control.Notice{Denial: control.NewDenial(d, e.Time)})
}

// countLost records the events that the kernel has had to drop.
func (r *run) countLost() error {
	c := r.collector
	r.life.Lock()
	defer r.life.Unlock()
	if r.Snapshot == nil || c.kernel == nil || r.ended {
		return nil
	}
	total := c.kernel.Lost(r.Ticket)
	if total <= r.Lost {
		return nil
	}
	count := total - r.Lost
	r.Lost = total
	r.denials.Add(int64(count))
	r.outbox.addLost(count)
	return errors.Join(r.write(audit.LostEvents(int(count), "the kernel's buffer was full")), c.save(r))
}

func (r *run) drain() error {
	if r.Snapshot != nil {
		r.collector.drain()
	}
	return errors.Join(r.folder.Flush(), r.countLost())
}

func (r *run) obey(request control.Request) error {
	switch {
	case request.Event != nil:
		return r.accept(*request.Event)
	case request.Drain:
		return r.drain()
	case request.End != nil:
		r.collector.remove(r, request.End.Survivors)
	}
	return nil
}

// accept records an event that the supervisor tells of.
func (r *run) accept(e audit.Event) error {
	if e.Op == audit.Admin || !slices.Contains(audit.Ops, e.Op) || !slices.Contains([]audit.Decision{audit.Allow, audit.Deny, audit.DryRun}, e.Decision) {
		return errors.New("a run cannot have such an event")
	}
	if e.Decision == audit.Deny && e.Op != audit.Limit {
		r.denials.Add(int64(max(e.Count, 1)))
	}
	e.Time = within(e.Time, r.Started)
	return r.write(e)
}

// within keeps a moment that a caller names between the earliest one and now.
func within(moment, earliest time.Time) time.Time {
	if now := time.Now(); moment.After(now) || moment.Before(earliest) {
		return now
	}
	return moment
}
