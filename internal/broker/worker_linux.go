package broker

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// worker is a thread with the command's credentials that answers one call at a time.
type worker struct {
	*Broker
	tid atomic.Int32 // 0 until the thread runs
	// private says that the thread has a umask and a working folder of its own.
	private     bool
	fileSystems map[uint64]int64 // the type of each device's file system
	buffer      [unix.PathMax]byte
}

func (w *worker) serve() error {
	if err := w.assumeIdentity(); err != nil {
		return err
	}
	<-w.serving
	for c := (&call{worker: w}); ; {
		c.notification = notification{}
		_, err := ioctl(w.listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.notification))
		switch {
		case errors.Is(err, unix.ENOENT) && w.listenerState()&unix.POLLHUP != 0:
			return nil // the last process under the filter has ended
		case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINTR):
			continue // the caller was interrupted or killed first
		case err != nil:
			return fmt.Errorf("receiving a system call: %w", err)
		}
		w.busy()
		if c.answer(); !w.pool.free() {
			return nil
		}
	}
}

// wake interrupts the worker's system call with the signal that Go uses for preemption.
func (w *worker) wake() {
	_ = unix.Tgkill(os.Getpid(), int(w.tid.Load()), unix.SIGURG) // a thread that is not running needs none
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
