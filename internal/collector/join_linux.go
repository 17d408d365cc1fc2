package collector

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
)

// joiner is a process that has asked to be confined.
type joiner struct {
	pid    proc.PID
	pidfd  int
	uid    int
	warden process
}

// vet accepts only a process that can never have more rights than the caller.
// Refusing a privileged program some of its calls is a way to mislead it.
func (s *session) vet(sender unix.Ucred) (*joiner, error) {
	j := &joiner{pid: proc.PID(sender.Pid), uid: int(sender.Uid)}
	if j.uid != s.uid() && s.uid() != 0 {
		return nil, errors.New("only root can confine another user's process")
	}
	var err error
	if j.pidfd, err = unix.PidfdOpen(int(j.pid), 0); err != nil {
		return nil, fmt.Errorf("finding the process that asks to join: %w", err)
	}
	status, _ := j.pid.Status() // unreadable, it fails every test below
	stat, _ := j.pid.Stat()
	j.warden = identify(stat.Parent)
	allAre := func(name string, id uint32) bool {
		return slices.Equal(slices.Compact(status.Fields(name)), []string{strconv.FormatUint(uint64(id), 10)})
	}
	if !allAre("Uid", sender.Uid) || !allAre("Gid", sender.Gid) || !allAre("Threads", 1) || !allAre("NoNewPrivs", 1) ||
		status.Number("CapPrm", 16) != 0 || !j.alive() {
		j.close()
		return nil, errors.New("a process may join only with one thread, no privileges and no_new_privs")
	}
	return j, nil
}

// alive also proves that the pid has meant this process all along.
func (j *joiner) alive() bool { return unix.PidfdSendSignal(j.pidfd, 0, nil, 0) == nil }

func (j *joiner) close() {
	if j != nil {
		_ = unix.Close(j.pidfd)
	}
}

// process names one for good, across restarts of the service.
type process struct {
	PID     proc.PID      `json:"pid"`
	Started time.Duration `json:"started"`
}

func identify(pid proc.PID) process {
	stat, _ := pid.Stat() // one that is gone is then never alive
	return process{pid, stat.Started}
}

func (p process) alive() bool {
	stat, err := p.PID.Stat()
	return err == nil && stat.Started == p.Started && !stat.Ended
}
