// Package meter keeps a run within its limits on CPU, wall time, memory and
// processes. The kernel holds what a cgroup can be had for; the rest is measured.
package meter

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/cgroup"
	"enforce/internal/proc"
	"enforce/policy"
)

const (
	interval = 10 * time.Millisecond
	// restRatio keeps measuring a large tree from taking more than a small share of a processor.
	restRatio = 4
)

// Usage is what a run has used.
type Usage struct {
	CPU, Wall time.Duration
	// Memory is the peak in bytes, without file cache.
	Memory int64
}

// Config describes the run to watch.
type Config struct {
	Limits policy.Limits
	Group  *cgroup.Group
	// Root is the process that the run lies beneath.
	Root    proc.PID
	Started time.Time
	// Sample asks for the tree's peak memory even where no limit needs it.
	Sample bool
	// InMemory lists what the run has made in /dev/shm.
	InMemory func() []string
	// Exceeded is called at most once, when the run passes a limit.
	Exceeded func(policy.Limit)
}

// Meter watches one run.
type Meter struct {
	Config
	tree    tree
	usage   Usage
	stop    chan struct{}
	stopped chan struct{}
}

// Start begins watching.
func Start(config Config) *Meter {
	m := &Meter{
		Config: config, tree: tree{root: config.Root, inMemory: config.InMemory},
		stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	limits := config.Limits
	sample := config.Sample || limits.CPU > 0 || limits.Memory > 0 || limits.Pids > 0
	if !sample && limits.Wall == 0 {
		close(m.stopped)
		return m
	}
	go func() {
		defer close(m.stopped)
		if limit := m.watch(sample); limit != "" {
			m.Exceeded(limit)
		}
	}()
	return m
}

func (m *Meter) watch(sample bool) policy.Limit {
	var wall, next <-chan time.Time
	if m.Limits.Wall > 0 {
		wall = time.After(time.Until(m.Started.Add(time.Duration(m.Limits.Wall))))
	}
	for pause := time.Millisecond; ; {
		if sample {
			next = time.After(pause)
		}
		select {
		case <-m.stop:
			return ""
		case <-wall:
			return policy.WallLimit
		case <-next:
		}
		began := ownCPU()
		if limit := m.sample(); limit != "" {
			return limit
		}
		pause = min(2*pause, interval)
		if m.Limits.CPU > 0 { // wake no later than all processors together could use up the rest
			pause = min(pause, max(time.Millisecond, (time.Duration(m.Limits.CPU)-m.usage.CPU)/time.Duration(runtime.NumCPU())))
		}
		pause = max(pause, min(restRatio*(ownCPU()-began), 10*interval))
	}
}

// ownCPU times a sample by our own work, since a run that hogs the processors stretches the clock.
func ownCPU() time.Duration { return proc.PID(unix.Getpid()).CPU() }

func (m *Meter) sample() policy.Limit {
	now := m.tree.measure(m.usage.Memory, m.Group.Memory == nil)
	if m.Group.Memory != nil {
		now.memory = m.Group.Memory.Used()
	}
	m.usage.CPU, m.usage.Memory = max(m.usage.CPU, now.cpu), max(m.usage.Memory, now.memory)
	switch {
	case m.Group.Memory == nil && m.Limits.Memory > 0 && now.memory > int64(m.Limits.Memory):
		return policy.MemoryLimit
	case m.Group.Pids == nil && m.Limits.Pids > 0 && now.tasks > int(m.Limits.Pids):
		return policy.PidsLimit
	}
	return m.counters()
}

// counters checks what is still known once the processes are gone.
func (m *Meter) counters() policy.Limit {
	if m.Group.CPU != nil {
		m.usage.CPU = m.Group.CPU.Used()
	}
	switch {
	case m.Group.Memory != nil && m.Group.Memory.Exceeded():
		m.usage.Memory = int64(m.Limits.Memory)
		return policy.MemoryLimit
	case m.Group.Pids != nil && m.Group.Pids.Exceeded():
		return policy.PidsLimit
	case m.Limits.CPU > 0 && m.usage.CPU >= time.Duration(m.Limits.CPU):
		return policy.CPULimit
	}
	return ""
}

// Finish takes the kernel's totals for the ended run. It returns the usage, and
// a limit that the run passed too late for a sample to see.
func (m *Meter) Finish(total unix.Rusage) (Usage, policy.Limit) {
	m.usage.Wall = time.Since(m.Started)
	close(m.stop)
	<-m.stopped
	m.usage.CPU = max(m.usage.CPU, time.Duration(total.Utime.Nano()+total.Stime.Nano()))
	// The largest process's own peak catches a spike between samples. It counts mapped
	// files, and our memory, which the command shared until its execve.
	var ours unix.Rusage
	if unix.Getrusage(unix.RUSAGE_SELF, &ours) == nil && total.Maxrss > ours.Maxrss || m.usage.Memory == 0 {
		peak := total.Maxrss<<10 - m.tree.mappedFiles
		if m.Group.Memory != nil { // whatever lay above was file cache
			peak = min(peak, int64(m.Limits.Memory))
		}
		m.usage.Memory = max(m.usage.Memory, peak)
	}
	limit := m.counters()
	return m.usage, limit
}
