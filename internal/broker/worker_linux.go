package broker

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"enforce/internal/thread"
)

const (
	// maxWorkers bounds the calls that can block at once, such as opens of named pipes.
	maxWorkers = 1024
	// spareWorkers may wait for a call. Any more end.
	spareWorkers = 8
)

// worker is a thread with the command's credentials that answers one call at a time.
type worker struct {
	*Broker
	tid int
	// private says that the thread has a umask and a working folder of its own.
	private     bool
	fileSystems map[uint64]int64 // the type of each device's file system
	buffer      [unix.PathMax]byte
}

func (b *Broker) addWorker() {
	b.idle.Add(1)
	b.workers.Add(1)
	thread.Disposable(func() {
		defer b.workers.Done()
		w := &worker{Broker: b, tid: unix.Gettid(), fileSystems: map[uint64]int64{}}
		b.mu.Lock()
		b.threads[w.tid] = true
		b.mu.Unlock()
		if err := w.serve(); err != nil && !b.closing.Load() {
			thread.Ordinary(func() { b.Observer.Failed(err) })
		}
		b.mu.Lock()
		delete(b.threads, w.tid)
		b.mu.Unlock()
	})
}

func (w *worker) serve() error {
	if err := w.assumeIdentity(); err != nil {
		return err
	}
	<-w.serving
	c := &call{worker: w}
	for !w.closing.Load() {
		c.notification = notification{}
		_, err := ioctl(w.listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.notification))
		switch {
		case errors.Is(err, unix.ENOENT) && w.abandoned():
			return nil
		case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINTR):
			continue // the caller was interrupted or killed first
		case err != nil:
			return fmt.Errorf("receiving a system call: %w", err)
		}
		// Somebody must always be listening, or one slow call would stall the rest.
		if w.idle.Add(-1) == 0 && w.workerCount() < maxWorkers {
			w.addWorker()
		}
		c.answer()
		if w.idle.Add(1) > spareWorkers {
			if w.idle.Add(-1) > 0 {
				return nil
			}
			w.idle.Add(1)
		}
	}
	return nil
}

// abandoned reports whether the last process under the filter has ended.
func (w *worker) abandoned() bool {
	waits := []unix.PollFd{{Fd: int32(w.listener)}}
	_, err := unix.Poll(waits, 0)
	return err == nil && waits[0].Revents&unix.POLLHUP != 0
}

func (b *Broker) workerCount() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.threads)
}

// assumeIdentity gives this thread alone the command's credentials, so that
// the kernel's own permission checks hold for what the broker performs. A
// confined process can never change its credentials, so once is enough.
func (w *worker) assumeIdentity() error {
	w.private = unix.Unshare(unix.CLONE_FS) == nil // containers often refuse it
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held [2]unix.CapUserData
	err := unix.Capget(&header, &held[0])
	if user := w.User; user != nil && err == nil {
		// These are raw calls, since Go's change every thread. The saved user id
		// stays ours, so that the command's user cannot trace this thread.
		const unchanged = ^uintptr(0)
		uid, gid := uintptr(user.Uid), uintptr(user.Gid)
		_, _, e1 := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(user.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(user.Groups))), 0)
		_, _, e2 := unix.RawSyscall(unix.SYS_SETRESGID, gid, gid, gid)
		_, _, e3 := unix.RawSyscall(unix.SYS_SETRESUID, uid, uid, unchanged)
		err = errors.Join(failure(e1), failure(e2), failure(e3))
	}
	if err == nil {
		// Reading a caller's memory is the one privilege kept.
		kept := held[0].Permitted & (1 << unix.CAP_SYS_PTRACE)
		held = [2]unix.CapUserData{{Effective: kept, Permitted: kept}}
		err = unix.Capset(&header, &held[0])
	}
	if err != nil {
		return fmt.Errorf("giving the broker the command's identity: %w", err)
	}
	return nil
}

// sharedState guards the process's umask and working folder, for workers without their own.
var sharedState sync.Mutex

// withUmask runs act under the caller's umask. The kernel applies it, since a default ACL overrides it.
func (c *call) withUmask(act func() error) error {
	status, err := c.pid().Status()
	if err != nil {
		return err
	}
	if !c.private {
		sharedState.Lock()
		defer sharedState.Unlock()
	}
	if before := unix.Umask(int(status.Number("Umask", 8))); !c.private {
		defer unix.Umask(before)
	}
	return act()
}

func failure(errno unix.Errno) error {
	if errno != 0 {
		return errno
	}
	return nil
}

func ioctl(fd int, request uint, argument unsafe.Pointer) (int, error) {
	result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(request), uintptr(argument))
	return int(result), failure(errno)
}
