package collector

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"enforce/audit"
	"enforce/bpf"
	"enforce/internal/control"
	"enforce/internal/host"
	"enforce/internal/proc"
	"enforce/internal/secret"
	"enforce/policy"
)

const (
	runIDLength = 26
	runIDDigits = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
	// maxKeepsake bounds the secrets of one run, in bytes.
	maxKeepsake = 256 << 10
	// maxShownArguments bounds a command line in a status, in bytes.
	maxShownArguments = 1 << 10
)

func isRunID(id string) bool { return len(id) == runIDLength && strings.Trim(id, runIDDigits) == "" }

func (s *session) check(b *control.Begin) error {
	switch {
	case !isRunID(b.Run):
		return errors.New("a run's id must be a ULID")
	case b.UID != s.uid() && s.uid() != 0 || s.joined != nil && s.joined.uid != b.UID:
		return errors.New("a run must be in the name of the user whom it runs as")
	case s.joined == nil && (b.Kernel != nil || b.Cgroup != nil):
		return errors.New("no process has joined")
	case b.Kernel != nil && s.kernel == nil, b.Kernel != nil && s.Entry.Decides() != (b.Guard == "bpf"):
		return fmt.Errorf("it cannot hold this run: %s", oneLine(s.Lacking))
	case b.Guard != "broker" && b.Guard != "bpf":
		return errors.New("it does not know that guard")
	}
	return b.Mode.UnmarshalText([]byte(b.Mode))
}

func (s *session) begin(b *control.Begin, imposed policy.Files) (*run, error) {
	if err := s.check(b); err != nil {
		return nil, err
	}
	r := s.newRun(record{
		Layout: bpf.Layout, Boot: bootID(), Ticket: bpf.NewTicket(), Owner: s.uid(), Supervisor: identify(proc.PID(s.peer.Pid)),
		RunStatus: control.RunStatus{
			Run: b.Run, Agent: host.LookupAccount(strconv.Itoa(b.UID)).Name, UID: b.UID, Mode: b.Mode, Guard: b.Guard,
			PID: int(s.peer.Pid), Workspace: audit.Event{Target: b.Workspace}.Fitted().Target, Started: time.Now(),
		},
	})
	if r.attended = true; s.joined != nil {
		r.Warden = s.joined.warden
	}
	if len(b.Events) > 0 {
		r.Argv, r.Started = shortened(b.Events[0].Argv), within(b.Events[0].Time, r.Started.Add(-patience))
	}
	if err := s.register(r); err != nil {
		return nil, err
	}
	begun := false
	defer func() {
		if !begun {
			s.remove(r, true)
		}
	}()
	err := s.confine(r, b, imposed)
	for i := 0; i < len(b.Events) && err == nil; i++ {
		err = r.accept(b.Events[i])
	}
	if begun = err == nil; !begun {
		return nil, err
	}
	return r, nil
}

func shortened(argv []string) (kept []string) {
	room := maxShownArguments
	for _, argument := range argv {
		if room -= len(argument) + 1; room < 0 {
			return append(kept, "…")
		}
		kept = append(kept, argument)
	}
	return kept
}

func (c *Collector) register(r *run) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, other := range c.runs {
		if other.Run == r.Run {
			return errors.New("another run has this id")
		}
	}
	if err := c.take(r.Owner, usage{runs: 1}); err != nil {
		return err
	}
	c.runs[r.Ticket], r.usage = r, usage{runs: 1}
	return nil
}

func (s *session) confine(r *run, b *control.Begin, imposed policy.Files) (err error) {
	r.life.Lock()
	defer r.life.Unlock()
	if k := b.Kernel; k != nil {
		r.Snapshot, r.Share = &k.Snapshot, k.Share
		// The longest come first, and a path is less likely to hold them.
		keepsake := bytes.Join(k.Secrets, []byte{0})
		keepsake = keepsake[max(0, len(keepsake)-maxKeepsake):]
		r.redactor = redactorOf(keepsake)
		if err = s.kernel.Add(r.Ticket, keepsake); err == nil {
			err = r.impose(imposed)
		}
		if err == nil {
			err = s.kernel.Join(r.Ticket, s.joined.pid, s.joined.pidfd)
		}
	}
	if l := b.Cgroup; l != nil && s.Cgroups != nil && err == nil {
		if !s.joined.alive() { // a cgroup is entered by pid
			return errors.New("the process that joined is gone")
		}
		limits := policy.Limits{CPU: policy.Duration(l.CPU), Memory: policy.Size(l.Memory), Pids: policy.Count(l.Pids)}
		r.Loan, err = s.Cgroups.Lend("enforce-"+r.Run, limits, s.joined.pid, r.Owner)
	}
	if err != nil {
		return err
	}
	return s.save(r)
}

func redactorOf(keepsake []byte) secret.Redactor {
	return secret.RedactorOf(strings.Split(string(keepsake), "\x00"))
}

func (s *session) resume(ticket bpf.Ticket) (*run, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.runs[ticket]
	if r == nil || r.attended || r.Owner != s.uid() || r.Supervisor != identify(proc.PID(s.peer.Pid)) {
		return nil, errors.New("it does not know this run")
	}
	r.attended, r.adopted = true, false
	return r, nil
}
