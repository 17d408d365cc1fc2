package bpf

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Ticket names a run to the kernel. It is random, and never 0.
type Ticket uint64

// Supervisor tells the hooks what belongs to a run. It needs no privilege, and
// works while the service is down. Only the run's own user, from outside every run, is heard.
type Supervisor struct {
	Ticket Ticket
	mu     sync.Mutex // the hooks take one claim at a time
}

var errUnheard = errors.New("the kernel's hooks do not answer; check that kernel.ftrace_enabled is 1")

// Claim declares an open file to be the run's. The run may then reach a socket,
// reopen a file with the same access, and treat one opened with O_PATH as its own making.
func (s *Supervisor) Claim(fd int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch err := s.say(fd, unix.F_GETFD); {
	case errors.Is(err, unix.EALREADY):
		return nil
	case err != nil:
		return err
	}
	return errUnheard
}

// Watch calls failed if the hooks stop answering, as when root turns ftrace off. It claims
// the descriptor over and over, so that must stay open until stop has returned.
func (s *Supervisor) Watch(fd int, failed func(error)) (stop func()) {
	const interval = 250 * time.Millisecond
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(interval, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer == nil {
			return
		}
		if err := s.Claim(fd); errors.Is(err, errUnheard) {
			failed(err)
			return
		}
		timer.Reset(interval)
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

// Made reports whether a run of this workspace made the open file.
func (s *Supervisor) Made(fd int) bool { return errors.Is(s.say(fd, unix.F_GETFL), unix.EALREADY) }

func (s *Supervisor) say(fd, command int) error {
	_, err := unix.FcntlInt(uintptr(fd), command, int(s.Ticket))
	return err
}
