package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"enforce/bpf"
	"enforce/internal/broker"
	"enforce/internal/cgroup"
	"enforce/internal/control"
	"enforce/internal/meter"
	"enforce/internal/warden"
	"enforce/landlock"
	"enforce/policy"
)

// guard is how the work of holding one run is divided.
type guard struct {
	duty    broker.Duty
	ruleset *landlock.Ruleset
	kernel  *control.Kernel // nil if the service's programs have no part
	hooks   *bpf.Supervisor // nil unless they decide
}

var duties = [...]broker.Duty{bpf.NoFiles: broker.NoFiles, bpf.Changes: broker.Changes, bpf.Everything: broker.ExceptSignals}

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

// divide gives the kernel all that it can hold and report, and the broker the rest.
func (r *run) divide(abi landlock.ABI, command warden.Command) (g guard, err error) {
	share := bpf.Everything
	if r.result.Guard == BPF {
		share = bpf.ShareOf(r.rules)
		fence := landlock.Fence{Open: r.service.Entry == bpf.LSM}
		if share == bpf.NoFiles && !fence.Open {
			fence = landlock.NewFence(r.rules)
			fence.Files = descriptors(command, func(flags int) bool { return flags&unix.O_ACCMODE != unix.O_RDONLY })
		}
		g.duty = duties[share]
		g.ruleset, err = fence.Load(abi)
	} else {
		plan := landlock.NewPlan(r.rules)
		if plan.Exact && r.service != nil && r.service.Entry == bpf.Reports && openFilesLimit(command) >= broker.MarksEnd {
			g.duty = broker.ExceptTreeReads
		}
		g.ruleset, err = plan.Load(abi)
	}
	if g.duty != broker.Alone {
		g.kernel = &control.Kernel{Snapshot: *r.Snapshot(r.policy), Share: share}
		for _, value := range r.journal.redactor.Secrets() {
			g.kernel.Secrets = append(g.kernel.Secrets, []byte(value))
		}
	}
	return g, err
}

func openFilesLimit(command warden.Command) uint64 {
	limit, given := command.Rlimits[unix.RLIMIT_NOFILE]
	if !given {
		_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // zero is then the careful answer
	}
	return limit.Cur
}

// descriptors returns those of ours that the command starts with, and whose flags pass the test.
func descriptors(command warden.Command, test func(flags int) bool) []int {
	return slices.DeleteFunc(slices.Collect(maps.Values(command.Files)), func(fd int) bool {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		return err != nil || !test(flags)
	})
}

// register has the service take the run on. It returns the cgroups that hold its limits.
func (r *run) register(g *guard, command warden.Command, own *cgroup.Group) (*cgroup.Group, error) {
	if r.service == nil {
		return own, nil
	}
	begin, limits := r.describe(), r.policy.Limits
	if begin.Kernel = g.kernel; r.borrowsCgroup {
		begin.Cgroup = &control.Limits{CPU: int64(limits.CPU), Memory: int64(limits.Memory), Pids: int64(limits.Pids)}
	}
	begun, err := r.service.Begin(begin)
	if r.service.registered, r.service.refused = err == nil, err != nil; err != nil {
		return nil, err
	}
	if g.kernel != nil {
		r.journal.drain = r.service.Drain
	}
	if r.result.Guard == BPF {
		g.hooks = &bpf.Supervisor{Ticket: begun.Ticket}
		if err = r.introduce(g.hooks, command); err != nil {
			return nil, fmt.Errorf("the bpf guard: %w", err)
		}
	}
	if r.borrowsCgroup {
		return begun.Loan.Group(), nil
	}
	return own, nil
}

// introduce tells the hooks what the run starts with. Their answer proves that they are there.
func (r *run) introduce(hooks *bpf.Supervisor, command warden.Command) (err error) {
	for _, fd := range descriptors(command, func(flags int) bool { return flags&unix.O_PATH == 0 }) {
		err = errors.Join(err, hooks.Claim(fd))
	}
	if r.Account.Switched { // or its /dev/stdout could not be opened
		err = errors.Join(err, r.streams.givePipes(r.Account.UID, r.Account.GID))
	}
	r.origins.Share(hooks)
	return err
}
