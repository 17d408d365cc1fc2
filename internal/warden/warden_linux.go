// Package warden starts a confined command and sees to it that nothing outlives it.
//
// The process model:
//
//	supervisor          this Go program: brokers calls, keeps limits and the log
//	└─ warden           outside the boundary: adopts orphans, passes on signals, ends the tree
//	   └─ command       confines itself, then calls execve
//
// The warden, and the command until its execve, share the supervisor's memory
// and run only the few functions in child_linux.go. That spares a second Go
// start-up, and no thread of the supervisor is ever inside the boundary. With a
// warden for each run, "beneath the warden" tells exactly which processes
// belong to it, and the run ends even if the supervisor is killed.
package warden

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
)

// Warden is the supervisor's handle on a started command.
type Warden struct {
	// PID is the warden's own. Every process of the run lies beneath it.
	PID     proc.PID
	Command proc.PID
	// Listener receives the seccomp filter's notifications. The caller closes it.
	Listener int

	script  *script
	pins    runtime.Pinner
	mu      sync.Mutex
	channel int // -1 once the warden is gone
}

// ExecError is the command's own failure to start, once the boundary stood.
type ExecError struct{ Errno syscall.Errno }

func (e ExecError) Error() string { return e.Errno.Error() }
func (e ExecError) Unwrap() error { return e.Errno }

// Start returns once the command's execve has succeeded or failed.
func Start(setup Setup) (*Warden, error) {
	if err := unix.Access("/proc/thread-self/children", unix.R_OK); err != nil {
		return nil, fmt.Errorf("a run's processes cannot be listed (%w); mount /proc, and use a kernel with CONFIG_PROC_CHILDREN", err)
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	w := &Warden{channel: ends[0]}
	self, err := unix.PidfdOpen(os.Getpid(), 0)
	if err = os.NewSyscallError("pidfd_open", err); err == nil {
		defer unix.Close(self)
		w.script, err = newScript(setup, ends[1], self, &w.pins)
	}
	if err == nil {
		err = w.launch(setup.Ruleset)
	}
	_ = unix.Close(ends[1])
	if err != nil {
		if w.script != nil && w.script.listener >= 0 {
			_ = unix.Close(w.script.listener)
		}
		_, _ = w.release()
		return nil, err
	}
	w.Listener = w.script.listener
	return w, nil
}

func (w *Warden) launch(ruleset func() (int, error)) error {
	s := w.script
	// The children inherit the mask, so no Go signal handler ever runs in them.
	var all unix.Sigset_t
	all.Val[0] = ^uint64(0)
	runtime.LockOSThread()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &s.mask)
	pid := clone(unix.SYS_CLONE, unix.CLONE_VM|unix.CLONE_FILES, s.wardenStack.top(), wardenMain, s)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &s.mask, nil)
	runtime.UnlockOSThread()
	if pid < 0 {
		return os.NewSyscallError("clone", syscall.Errno(-pid))
	}
	w.PID = proc.PID(pid)
	fd, unready := ruleset()
	if unready == nil {
		unready = unix.Send(w.channel, binary.NativeEndian.AppendUint32(nil, uint32(fd)), unix.MSG_NOSIGNAL)
	}
	if unready != nil {
		_ = unix.Shutdown(w.channel, unix.SHUT_WR) // cannot fail on our own socket
	}

	// We still hold the warden's end of the channel, so its death would not show there.
	gone, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		gone = -1 // poll skips it
	}
	waits := []unix.PollFd{{Fd: int32(w.channel), Events: unix.POLLIN}, {Fd: int32(gone), Events: unix.POLLIN}}
	for _, err = unix.Poll(waits, -1); errors.Is(err, unix.EINTR); {
		_, err = unix.Poll(waits, -1)
	}
	_ = unix.Close(gone)
	if waits[0].Revents == 0 {
		return errors.New("the warden process was killed")
	}
	command, _ := w.receive()
	if command < 0 {
		return os.NewSyscallError("clone", syscall.Errno(-command))
	}
	w.Command = proc.PID(command)
	return cmp.Or(unready, s.failure())
}

func (w *Warden) receive() (value int32, ok bool) {
	for {
		n, err := unix.Read(w.channel, unsafe.Slice((*byte)(unsafe.Pointer(&value)), 4))
		// A reset only says that the warden left a late request unread.
		if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ECONNRESET) {
			return value, n == 4
		}
	}
}

// Signal sends sig to the command. With relayed set, it stands for a signal that the
// supervisor received, and is dropped if the command got that one too, through their process group.
func (w *Warden) Signal(sig syscall.Signal, relayed bool) {
	request := byte(sig)
	if relayed {
		request |= relayedBit
	}
	w.send(request)
}

// End kills every process of the run.
func (w *Warden) End() { w.send(endRequest) }

func (w *Warden) send(request byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.channel >= 0 {
		_ = unix.Send(w.channel, []byte{request}, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT) // fails only once it is ending anyway
	}
}

// Wait returns when the command has ended and no process of the run is left.
// It calls stopped whenever a signal stops the command.
func (w *Warden) Wait(stopped func(syscall.Signal)) (unix.WaitStatus, unix.Rusage, error) {
	var status unix.WaitStatus
	for {
		value, ok := w.receive()
		if !ok {
			break
		}
		if status = unix.WaitStatus(value); status.Stopped() {
			stopped(status.StopSignal())
		}
	}
	usage, err := w.release()
	return status, usage, err
}

// release collects the warden. Only then may its memory go back to the garbage collector.
func (w *Warden) release() (usage unix.Rusage, err error) {
	w.mu.Lock()
	_ = unix.Close(w.channel)
	w.channel = -1
	w.mu.Unlock()
	defer w.pins.Unpin()
	if w.PID == 0 {
		return usage, nil
	}
	var status unix.WaitStatus
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(int(w.PID), &status, unix.WALL, &usage)
	}
	if err == nil && status != 0 {
		err = errors.New("the warden process was killed, so some of the run may be left; it stays confined")
	}
	return usage, err
}
