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
	account   account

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
	r.folder.Write, r.folder.Failed = r.writeReported, r.fail
	r.account.room, r.account.filled = maxBurst, time.Now()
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
		r.outbox.fail(oneLine(err))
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
		r.account.made.Add(1)
		return
	}
	d := event.Denial(r.rules.Load()).Redacted(r.redactor)
	e := d.Event()
	e.Time = event.Time()
	r.denials.Add(1)
	r.outbox.add(control.Notice{Denial: control.NewDenial(d, e.Time)})
	r.fail(r.folder.Add(e))
}

func (r *run) obey(request control.Request) error {
	switch {
	case request.Event != nil:
		return r.accept(*request.Event)
	case request.Drain:
		return r.settle(false)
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
	r.denials.Add(int64(e.Denials()))
	e.Time = within(e.Time, r.Started)
	if e.Op == audit.Exit { // it is to be the last
		return errors.Join(r.writeSkipped(), r.write(e))
	}
	return r.writeWithinBudget(e)
}

// within keeps a moment that a caller names between the earliest one and now.
func within(moment, earliest time.Time) time.Time {
	if now := time.Now(); moment.After(now) || moment.Before(earliest) {
		return now
	}
	return moment
}
