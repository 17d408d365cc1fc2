// Package collector is the privileged side of runs. It gives the kernel their
// rules, lends them cgroups, and gathers their events in one log.
//
// It trusts nothing that a caller says. The kernel tells it who is calling and
// which process is joining, and it opens no path that a caller names.
package collector

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"enforce/audit"
	"enforce/bpf"
	"enforce/internal/cgroup"
	"enforce/internal/host"
	"enforce/policy"
)

// Config describes a Collector.
type Config struct {
	// State is a folder for what a restart needs to know.
	State string
	// Log gets every run's events. Empty means that only supervisors keep them.
	Log string
	// Entries are where to attach, in order of preference. If none works, a Collector
	// serves without the kernel's help, unless Required is set.
	Entries  []bpf.Entry
	Required bool
	// Few says that it serves one program, not a machine, and removes its state folder if it can.
	Few bool
	// Imposed, if set, returns the deny and protect rules that every run gets.
	Imposed func() (policy.Files, error)
	// Cgroups, if set, is where runs get theirs.
	Cgroups cgroup.Parents
	// Warn hears of failures that no caller could be told of.
	Warn func(error)
}

// Collector serves any number of runs. Any goroutine may use it.
type Collector struct {
	Config
	// Entry is where the programs are attached, if anywhere. Lacking says why that is not better.
	Entry   bpf.Entry
	Lacking error

	lock    *os.File
	log     *audit.Writer
	kernel  *bpf.Kernel
	stop    chan struct{}
	orphans chan struct{} // a run has lost its connection

	reading, watching, working sync.WaitGroup

	compiling [16]sync.Mutex // by user

	mu       sync.Mutex
	closed   bool
	sessions map[*session]bool
	runs     map[bpf.Ticket]*run
	users    map[int]*usage
}

// Open attaches the programs, and adopts the runs that an earlier Collector left.
func Open(config Config) (*Collector, error) {
	c := &Collector{
		Config: config, stop: make(chan struct{}), orphans: make(chan struct{}, 1),
		sessions: map[*session]bool{}, runs: map[bpf.Ticket]*run{}, users: map[int]*usage{},
	}
	err := c.lockState()
	if err == nil && c.Log != "" {
		c.log, err = openLog(c.Log)
	}
	if err == nil {
		err = c.adopt()
	}
	if err != nil {
		c.release()
		return nil, err
	}
	if c.kernel != nil {
		c.reading.Go(func() { c.warn(c.kernel.Read(c.handle)) })
	}
	c.watching.Go(c.watch)
	return c, nil
}

func (c *Collector) attach() error {
	if len(c.Entries) == 0 {
		c.Lacking = errors.New("--entry leaves it nowhere to attach")
		return nil
	}
	pins, err := bpf.PinFolder(c.State)
	if err == nil {
		c.kernel, err = bpf.Open(bpf.Options{Pins: pins, Entries: c.Entries, Few: c.Few})
	}
	if c.Lacking = err; err == nil {
		c.Entry, c.Lacking = c.kernel.Entry, c.kernel.PassedOver
	} else if c.Required {
		return err
	}
	return nil
}

// Close stops serving. Live runs stay confined, for the next Collector to adopt;
// if there are none, nothing is left attached. It returns how many there are.
func (c *Collector) Close() (live int, err error) {
	close(c.stop)
	c.watching.Wait()
	c.reap()
	// In this order, whatever has been taken from the kernel is also passed on.
	if c.kernel != nil {
		c.kernel.StopReading()
		c.reading.Wait()
	}
	c.mu.Lock()
	c.closed = true
	for s := range c.sessions {
		s.hangUp()
	}
	c.mu.Unlock()
	c.working.Wait()
	c.reap()
	for _, r := range c.list() {
		err = errors.Join(err, r.folder.Flush(), r.writeSkipped(), c.save(r))
		live++
	}
	if live == 0 {
		err = bpf.Unpin(c.State)
	}
	c.release()
	return live, err
}

func (c *Collector) stopping() bool {
	select {
	case <-c.stop:
		return true
	default:
		return false
	}
}

func (c *Collector) release() {
	if c.kernel != nil {
		c.kernel.Close()
	}
	if c.log != nil {
		c.warn(c.log.Close())
	}
	c.unlockState()
}

func (c *Collector) warn(err error) {
	if err != nil && c.Warn != nil {
		c.Warn(err)
	}
}

// Note records something that happened to the service itself.
func (c *Collector) Note(what, detail string) error {
	return c.write(audit.Event{
		Agent: host.LookupAccount("0").Name, PID: os.Getpid(), Op: audit.Admin, Target: "service", Decision: audit.Allow, Rule: what, Detail: detail,
	})
}

func (c *Collector) write(e audit.Event) error {
	if c.log == nil {
		return nil
	}
	if err := c.log.Append(e); err != nil {
		return fmt.Errorf("its log cannot be written: %w", err)
	}
	return nil
}
