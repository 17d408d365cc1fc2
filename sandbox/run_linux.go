package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"enforce/audit"
	"enforce/internal/broker"
	"enforce/internal/cgroup"
	"enforce/internal/control"
	"enforce/internal/meter"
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
	kernelReports bool // refusals also come by way of the service
	borrowsCgroup bool
	survivors     bool // some of its processes may be left

	mu     sync.Mutex
	warden *warden.Warden
	ending ending // the first reason to end the run early
}

type ending struct {
	status Status
	limit  policy.Limit
	err    error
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

// guarded does the run under its guard.
func (r *run) guarded(ctx context.Context, w *warden.Warden, abi landlock.ABI, group *cgroup.Group) error {
	defer r.streams.release()
	command, err := r.prepareCommand()
	if err != nil {
		return err
	}
	g, err := r.divide(abi, command)
	if err != nil {
		return err
	}
	defer g.ruleset.Close()
	if err = r.journal.begun(); err != nil { // nothing runs unrecorded
		return err
	}
	if group, err = r.register(&g, command, group); err != nil {
		return err
	}
	if r.result.HeldBy = holders(r.policy.Limits, group); r.policy.Limits.Pids > 0 && group.Pids == nil {
		if command.Rlimits[unix.RLIMIT_NPROC], err = meter.ForkBackstop(r.policy.Limits.Pids); err != nil {
			return err
		}
	}
	answering, err := broker.New(broker.Config{
		Rules: r.rules, Origins: r.origins, Observer: &r.journal, User: credential(r.Account), Streams: slices.Collect(maps.Values(command.Files)),
		Duty: g.duty, Hooks: g.hooks,
	})
	if err != nil {
		return err
	}
	defer answering.Close()
	if g.hooks != nil {
		r.journal.expected.Store(answering)
		defer g.hooks.Watch(g.ruleset.FD, r.journal.Failed)()
	}
	if ctx.Err() != nil {
		r.result.Status, r.result.ExitCode = Cancelled, exitCancelled
		return nil
	}
	if command.Ruleset, command.Pass = g.ruleset.FD, g.duty.Filter().Pass; r.service != nil {
		command.Filter = g.duty.Filter().Program
	}
	started := time.Now()
	err = w.Launch(command, func(listener int) { answering.Serve(listener, g.ruleset, w.PID) })
	if failed, ok := errors.AsType[warden.ExecError](err); ok {
		return r.cannotExecute(failed.Errno)
	}
	if r.survivors = err != nil; err != nil {
		return err
	}
	r.streams.release()
	return r.supervise(ctx, w, meter.Start(meter.Config{
		Limits: r.policy.Limits, Group: group, Root: w.PID, Started: started, Sample: r.spec.Result != "",
		InMemory: r.origins.InMemory,
		Exceeded: func(limit policy.Limit) { r.end(ending{status: Limited, limit: limit}) },
	}))
}

func (r *run) supervise(ctx context.Context, w *warden.Warden, gauge *meter.Meter) error {
	r.mu.Lock()
	if r.warden, r.pid = w, int(w.Command); r.ending.status != "" {
		w.End()
	}
	r.mu.Unlock()
	defer context.AfterFunc(ctx, func() { r.end(ending{status: Cancelled}) })()
	patience, giveUp := context.WithCancel(ctx)
	defer giveUp()
	if wall := time.Duration(r.policy.Limits.Wall); wall > 0 {
		defer time.AfterFunc(wall, giveUp).Stop()
	}
	stopped := func(syscall.Signal) {}
	if r.relay != nil {
		stopped = r.relay.Stopped
		go r.relay.Run(w, r.journal.quietly, giveUp)
	}
	status, total, err := w.Wait(stopped)
	usage, late := gauge.Finish(total)
	if r.survivors = err != nil; err != nil {
		return err
	}
	// Output that was never delivered must not pass for a run that went well.
	if !r.streams.drain(patience) {
		reason := ending{status: Cancelled}
		if wall := time.Duration(r.policy.Limits.Wall); wall > 0 && time.Since(gauge.Started) >= wall {
			reason = ending{status: Limited, limit: policy.WallLimit}
		}
		r.end(reason)
	}
	if late != "" {
		r.end(ending{status: Limited, limit: late})
	}

	result := &r.result
	result.CPUms, result.Wallms, result.MemoryBytes = usage.CPU.Milliseconds(), usage.Wall.Milliseconds(), usage.Memory
	result.Status, result.ExitCode = Exited, status.ExitStatus()
	if status.Signaled() {
		result.Status, result.Signal, result.ExitCode = Signalled, int(status.Signal()), exitSignalBase+int(status.Signal())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch r.ending.status {
	case Limited:
		result.Status, result.Limit, result.ExitCode = Limited, r.ending.limit, ExitLimit
	case Cancelled:
		result.Status, result.ExitCode = Cancelled, exitCancelled
	}
	return nil
}

// failure returns the error of enforce's own that has ended the run, if one has.
func (r *run) failure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ending.err
}

// end kills the run. The first reason counts, but a failure of enforce is never hidden.
func (r *run) end(reason ending) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending.status == "" || reason.err != nil && r.ending.err == nil {
		r.ending = reason
	}
	if r.warden != nil {
		r.warden.End()
	}
}

func holders(limits policy.Limits, group *cgroup.Group) map[policy.Limit]Holder {
	inKernel := map[policy.Limit]bool{
		policy.CPULimit: group.CPU != nil, policy.MemoryLimit: group.Memory != nil, policy.PidsLimit: group.Pids != nil,
	}
	held := map[policy.Limit]Holder{}
	for limit := range limits.Given() {
		if held[limit] = BySupervisor; inKernel[limit] {
			held[limit] = ByCgroup
		}
	}
	return held
}
