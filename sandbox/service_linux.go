package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"enforce/audit"
	"enforce/bpf"
	"enforce/internal/collector"
	"enforce/internal/control"
	"enforce/internal/host"
	"enforce/policy"
)

// tie is a run's connection to the root service, or to root's own collector.
type tie struct {
	*control.Run
	release    func() error // nil for the root service
	registered bool
	refused    bool // it was asked to register the run, and did not
}

// chooseGuard connects to the service, if there is one, and settles the guard.
func (r *run) chooseGuard() error {
	listener := &serviceListener{&r.journal, r.origins.Reported}
	run, err := control.NewRun(control.Socket(r.Socket), listener)
	switch wanted := r.spec.Guard; {
	case errors.Is(err, control.ErrAbsent) && wanted == BPF:
		return r.standAlone(listener)
	case errors.Is(err, control.ErrAbsent):
		return nil
	case err != nil:
		return err
	case wanted == BPF && !run.Entry.Decides():
		run.Close()
		return noHooks(errors.New(run.Lacking))
	case wanted != Broker && run.Entry.Decides():
		r.result.Guard = BPF
	}
	r.service = &tie{Run: run}
	r.obey(run.Hello)
	return nil
}

// obey adds the rules that a service gives every run.
func (b *boundary) obey(service control.Hello) {
	b.policy = host.Impose(b.policy, policy.Files{Deny: service.Deny, Protect: service.Protect})
	b.Logs, b.Private = slices.Compact(append(b.Logs, service.Log)), append(b.Private, service.State)
}

func noHooks(reason error) error {
	return fmt.Errorf("the bpf guard is not to be had here (%w); use --guard auto or --guard broker", reason)
}

func (r *run) standAlone(listener control.Listener) error {
	if os.Geteuid() != 0 {
		return errors.New("the bpf guard needs root or the service; run sudo enforce service install, or use --guard auto")
	}
	entries, err := bpf.ParseEntries(r.Env[host.EntryVariable])
	if err != nil {
		return fmt.Errorf("%s: %w", host.EntryVariable, err)
	}
	if entries = slices.DeleteFunc(entries, func(e bpf.Entry) bool { return !e.Decides() }); len(entries) == 0 {
		return noHooks(fmt.Errorf("%s names no entry for hooks", host.EntryVariable))
	}
	own, release, err := collector.Alone(entries)
	if err != nil {
		return noHooks(err)
	}
	run, err := control.NewRun(own.Dial, listener)
	if err != nil {
		return errors.Join(err, release())
	}
	r.service = &tie{Run: run, release: release}
	return nil
}

func (r *run) describe() control.Begin {
	return control.Begin{Run: r.result.Run, Guard: string(r.result.Guard), Mode: r.policy.Mode, Workspace: r.Workspace, UID: r.Account.UID}
}

// catchUp returns once the journal has every refusal that the kernel has made, or notes that it may not.
func (r *run) catchUp() {
	if s := r.service; s == nil || !s.registered || r.journal.drain == nil {
		return
	}
	if err := r.service.Drain(); err != nil {
		r.warnings += "enforce: " + err.Error() + ", so the kernel's latest denials are missing here; it will log them once it is back\n"
		_ = r.journal.keep(audit.LostEvents(0, "the service was away when the run ended")) // the exit event fails the same way
	}
	r.origins.Settle()
}

// leaveService comes after the run's last event.
func (r *run) leaveService() {
	s := r.service
	if s == nil {
		return
	}
	var err error
	if !s.registered && !s.refused && r.journal.begun() == nil {
		err = s.BeginFailed(r.describe())
		s.registered = err == nil
	}
	if s.registered {
		err = s.End(control.End{Survivors: r.survivors})
	}
	if s.Close(); err != nil {
		r.result.Summary += "enforce: " + err.Error() + ", so its log lacks the end of this run\n"
	}
	if s.release != nil {
		r.warnings = ""
		r.warn(s.release())
		r.result.Summary += r.warnings
	}
}

// serviceListener passes on what the service tells a run.
type serviceListener struct {
	*journal
	made func(path string)
}

func (l serviceListener) Made(path string) { l.made(path) }
