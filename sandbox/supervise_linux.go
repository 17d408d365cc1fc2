package sandbox

import (
	"context"
	"syscall"
	"time"

	"enforce/internal/cgroup"
	"enforce/internal/meter"
	"enforce/internal/warden"
	"enforce/policy"
)

type ending struct {
	status Status
	limit  policy.Limit
	err    error
}

// supervise waits for the end of a command that has started, and fills in the result.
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
