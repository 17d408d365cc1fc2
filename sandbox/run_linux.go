package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"enforce/audit"
	"enforce/internal/broker"
	"enforce/internal/cgroup"
	"enforce/internal/control"
	"enforce/internal/secret"
	"enforce/internal/standin"
	"enforce/internal/warden"
	"enforce/landlock"
	"enforce/policy"
)

// These are variables so that tests can imitate an older kernel, and a machine without cgroups.
var (
	probeLandlock = landlock.Probe
	newCgroup     = cgroup.New
)

// run is the state of one call to Run.
type run struct {
	*boundary
	spec     Spec
	result   Result
	report   *os.File // the Result file
	journal  journal
	streams  streams
	relay    *standin.Relay // nil unless the Spec asks for it
	pid      int            // the command's, once it has started
	warnings string

	service       *tie // nil without one
	borrowsCgroup bool
	survivors     bool // some of its processes may be left

	mu     sync.Mutex
	warden *warden.Warden
	ending ending // the first reason to end the run early
}

// Run runs the command and returns when it has ended and nothing that it
// started is left. Cancelling the context kills it.
//
// The error is for a failure of enforce, or a command that could not be
// started. The Result is filled in either way.
func Run(ctx context.Context, spec Spec) (Result, error) {
	go broker.Alone.Filter() // built while this thread reads the disk
	r := newRun(spec)
	defer func() { // last, so that the warden's exit and our tidying overlap
		if r.warden != nil {
			r.warden.Close()
		}
	}()
	return r.reported(func() (err error) {
		if spec.StandIn {
			if r.relay, err = standin.Catch(r.policy.Limits != policy.Limits{}); err != nil {
				return err
			}
			defer r.relay.Close()
		}
		if err = r.check(); err == nil {
			err = r.chooseGuard()
		}
		if err != nil {
			return err
		}
		return r.recorded(ctx)
	})
}

// Refuse ends a run before its start, for a reason of the caller's, such as a
// policy that does not load. It keeps an earlier run's Result file from passing for this one's.
func Refuse(spec Spec, reason error) (Result, error) {
	return newRun(spec).reported(func() error { return reason })
}

func newRun(spec Spec) *run {
	r := &run{spec: spec, result: Result{Run: newRunID(), Guard: Broker}}
	if spec.Guard == BPF {
		r.result.Guard = BPF
	}
	return r
}

func (r *run) check() error {
	if len(r.spec.Command) == 0 {
		return errors.New("there is no command to run; write it after --, as in: enforce run -- make test")
	}
	return checkHeld(r.spec.Guard, r.policy)
}

// recorded does the run between its start and exit events.
func (r *run) recorded(ctx context.Context) error {
	j := &r.journal
	j.end = func(err error) { r.end(ending{status: Failed, err: err}) }
	j.redactor = secret.NewRedactor(r.Env, r.policy.Env.Set)
	j.template = audit.Event{Run: r.result.Run, Agent: r.Account.Name, UID: r.Account.UID, Guard: string(r.result.Guard)}
	if r.service != nil && r.service.Log != "" {
		j.forward = r.service.Record
	}
	log, _ := r.Links.Resolve(r.Logs[0])
	argv := j.redactor.Arguments(r.spec.Command)
	j.begin(log, audit.Event{
		Op: audit.Start, Exe: argv[0], Target: r.Workspace, Decision: audit.Allow, Rule: "mode: " + string(r.policy.Mode), Argv: argv,
	})
	err := r.inOwnFolders(ctx)
	failed := j.begun()
	if failed == nil {
		defer j.log.Close()
	}
	defer r.leaveService()
	if failed != nil {
		return failed
	}
	if r.catchUp(); err == nil {
		err = r.failure()
	}
	if err != nil {
		r.result.fail(err)
	}
	r.result.Summary, r.result.Denials = j.report()
	r.result.Summary += r.warnings + r.rootHint() + r.branchHint()
	last := audit.Event{PID: r.pid, Exe: argv[0], Target: r.Workspace}
	if limit := r.result.Limit; limit != "" {
		value := r.policy.Limits.Given()[limit]
		last.Op, last.Decision, last.Rule = audit.Limit, audit.Deny, fmt.Sprintf("limits.%s: %s", limit, value)
		last.Hint = fmt.Sprintf("raise it with --%s", limit)
		r.result.Summary += fmt.Sprintf("enforce: the run reached its %s limit of %s and was ended; %s\n", limit, value, last.Hint)
		err = errors.Join(err, j.record(last))
	}
	last.Op, last.Decision, last.Rule, last.Hint = audit.Exit, audit.Allow, "", ""
	last.Status, last.ExitCode, last.Detail = string(r.result.Status), &r.result.ExitCode, j.redactor.Values(r.result.Error)
	if failed := j.record(last); err == nil {
		err = failed
	}
	return err
}

// inOwnFolders does the run while its temporary folder and cgroups exist.
func (r *run) inOwnFolders(ctx context.Context) (err error) {
	if r.Temp != "" {
		if err = r.MakeFolders(); err != nil {
			return err
		}
		r.origins.Made(r.Temp)
		r.ShareCrates(!r.policy.Offline())
		defer func() { r.warn(r.RemoveTemp()) }()
	}
	group := newCgroup("enforce-"+r.result.Run, r.policy.Limits)
	defer func() { r.warn(group.Remove()) }()
	if r.borrowsCgroup = r.service != nil && r.service.release == nil && !group.Holds(r.policy.Limits); r.borrowsCgroup {
		r.warn(group.Remove())
		group = newCgroup("", policy.Limits{})
	}
	r.result.HeldBy = holders(r.policy.Limits, group)
	abi, err := probeLandlock()
	if err != nil {
		return err
	}
	process := warden.Process{
		User: credential(r.Account), CgroupFolder: group.Folder, CgroupTasks: group.Tasks, Leftovers: append([]string{r.Temp}, group.Made...),
	}
	if r.service == nil {
		process.Filter = broker.Alone.Filter().Program
	} else { // the filter then depends on the rules
		process.Announcement, process.AnnounceOn = control.Announcement, r.service.Descriptor()
	}
	w, err := warden.Prepare(process)
	if err != nil {
		return err
	}
	if err = r.guarded(ctx, w, abi, group); r.warden == nil { // it never launched
		w.Close()
	}
	return err
}
