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
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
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
	script  *script
	pins    runtime.Pinner
	served  bool  // somebody has taken over the listener
	shared  []int // what the children use from our table of descriptors until the launch
	mu      sync.Mutex
	channel int // -1 once closed
}

// ExecError is the command's own failure to start, once the boundary stood.
type ExecError struct{ Errno syscall.Errno }

func (e ExecError) Error() string { return e.Errno.Error() }
func (e ExecError) Unwrap() error { return e.Errno }

// Prepare starts the warden and the command's process, which drops its privileges
// and installs the filter while the caller works out the rest. Close it in any case.
func Prepare(p Process) (*Warden, error) {
	if err := unix.Access("/proc/thread-self/children", unix.R_OK); err != nil {
		return nil, fmt.Errorf("a run's processes cannot be listed (%w); mount /proc, and use a kernel with CONFIG_PROC_CHILDREN", err)
	}
	self, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("socketpair", err), unix.Close(self))
	}
	w := &Warden{channel: ends[0], shared: []int{ends[1], self}}
	s := newScript(p, ends[1], self, &w.pins)
	w.script = s

	// The children inherit the mask, so no Go signal handler ever runs in them.
	var all unix.Sigset_t
	all.Val[0] = ^uint64(0)
	runtime.LockOSThread()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &s.mask)
	pid := clone(unix.SYS_CLONE, unix.CLONE_VM|unix.CLONE_FILES, s.wardenStack.top(), wardenMain, s)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &s.mask, nil)
	runtime.UnlockOSThread()
	if pid < 0 {
		w.Close()
		return nil, os.NewSyscallError("clone", syscall.Errno(-pid))
	}
	w.PID = proc.PID(pid)
	return w, nil
}

// Launch returns once the command's execve has succeeded or failed. It hands
// the filter's listener to serve, unless there is none.
func (w *Warden) Launch(c Command, serve func(listener int)) error {
	s := w.script
	if err := s.finish(c, &w.pins); err != nil {
		return err
	}
	w.send(launchRequest)
	handOver := func() {
		if listener := atomic.LoadInt32(&s.listener); listener >= 0 && !w.served {
			w.served = true
			serve(int(listener))
		}
	}
	handOver() // early, to spare the command a wait at its first call
	defer handOver()

	// We still hold the warden's end of the channel, so its death would not show there.
	gone, err := unix.PidfdOpen(int(w.PID), 0)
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
	w.unshare()
	command, _ := w.receive()
	if command < 0 {
		return os.NewSyscallError("clone", syscall.Errno(-command))
	}
	w.Command = proc.PID(command)
	return s.failure()
}

func (w *Warden) unshare() {
	for _, fd := range w.shared {
		_ = unix.Close(fd)
	}
	w.shared = nil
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
	for {
		value, ok := w.receive()
		status := unix.WaitStatus(value)
		switch {
		case !ok:
			return 0, unix.Rusage{}, errors.New("the warden process was killed, so some of the run may be left; it stays confined")
		case !status.Stopped():
			return status, w.script.usage, nil
		}
		stopped(status.StopSignal())
	}
}

// Close ends the run if it is still going, and collects the warden. Only then
// may the warden's memory go back to the garbage collector.
func (w *Warden) Close() {
	w.mu.Lock()
	_ = unix.Shutdown(w.channel, unix.SHUT_RDWR) // closing is not enough while some other child of ours holds a copy
	_ = unix.Close(w.channel)
	w.channel = -1
	w.mu.Unlock()
	for err := error(unix.EINTR); w.PID != 0 && errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(int(w.PID), nil, unix.WALL, nil)
	}
	if w.unshare(); !w.served && w.script.listener >= 0 {
		_ = unix.Close(int(w.script.listener))
	}
	w.pins.Unpin()
}
