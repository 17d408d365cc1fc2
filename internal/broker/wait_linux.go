package broker

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
)

const (
	watchInterval = 10 * time.Millisecond
	// restartCall is the kernel's ERESTARTSYS: once the handler has run, the call starts over or fails with EINTR.
	restartCall unix.Errno = 512
)

// interruptibly runs an operation on fd that may block for as long as a peer
// likes. The caller cannot take a signal while it waits for us, so we watch for
// one, and then spoil fd and wake the operation, which restarts and fails.
func (c *call) interruptibly(fd int, operation func() error) error {
	c.aboutToBlock()
	done, verdict := make(chan struct{}), make(chan error)
	go func() {
		ticks := time.NewTicker(watchInterval)
		defer ticks.Stop()
		var reason, before error
		for {
			select {
			case <-done:
				verdict <- reason
				return
			case <-ticks.C:
			}
			// Seen twice, a signal is not just on its way to another thread.
			if now := c.interruption(); reason == nil && before != nil && now != nil {
				reason = now
				_ = unix.Dup3(c.dead, fd, unix.O_CLOEXEC)
			} else {
				before = now
			}
			if reason != nil {
				c.wake()
			}
		}
	}()
	err := operation()
	for errors.Is(err, unix.EINTR) {
		err = operation()
	}
	close(done)
	if reason := <-verdict; err != nil && reason != nil {
		return reason
	}
	return err
}

// interruption returns the error that ends the caller's wait, or nil if it should go on.
func (c *call) interruption() error {
	status, err := c.pid().Status()
	if err != nil || !c.waiting() {
		return unix.ESRCH
	}
	process := proc.PID(status.Number("Tgid", 10))
	deliverable := ^status.Number("SigBlk", 16)
	shared := status.Number("ShdPnd", 16) & deliverable
	// The kernel hands a signal for the process to its first thread, but SIGCHLD to the thread that forked.
	picked := status.Number("Threads", 10) == 1 || process == c.pid() && shared != 1<<(unix.SIGCHLD-1)
	switch {
	case status.Number("SigPnd", 16)&deliverable != 0 || shared != 0 && picked:
		return restartCall
	case shared != 0:
		return unix.EINTR // the kernel may have picked another thread, and would not translate restartCall
	}
	if leader, _ := process.Stat(); leader.Stopped {
		return restartCall // the rest of the process has stopped, and waits for this thread
	}
	return nil
}
