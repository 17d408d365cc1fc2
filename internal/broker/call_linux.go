package broker

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
	"enforce/internal/refusal"
	"enforce/internal/thread"
	"enforce/policy"
)

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id     uint64
	caller uint32
	_      uint32
	number int32
	arch   uint32
	_      uint64
	args   [6]uint64
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// addition is the kernel's struct seccomp_notif_addfd.
type addition struct {
	id                                            uint64
	options, source, number, newDescriptorOptions uint32
}

// call is one system call that waits for its answer.
type call struct {
	*worker
	notification
	value  int   // what the call returns, if it succeeds
	opened []int // closed before the answer goes out
}

// errProceed tells the kernel to carry out the original call.
var errProceed = errors.New("proceed")

func (c *call) answer() {
	c.value = 0
	err := c.dispatch()
	// The caller must not find us still holding a file: executing it would fail, and a pipe would not end.
	closeAll(c.opened...)
	c.opened = c.opened[:0]
	reply := response{id: c.id}
	errno, isErrno := errors.AsType[unix.Errno](err)
	switch {
	case err == nil:
		reply.value = int64(c.value)
	case errors.Is(err, errProceed):
		reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	case isErrno:
		reply.errno = -int32(errno)
	default:
		reply.errno = -int32(unix.EIO)
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); { // any other failure means that the caller is gone
		_, err = ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply))
	}
}

func (c *call) dispatch() error {
	if c.arch != nativeArch || c.number >= foreignNumbers {
		d := policy.Decision{Rule: "system: 32-bit system calls", Advice: "use a 64-bit build of the program"}
		return c.deny(policy.Syscall, "32-bit system call", d, unix.ENOSYS)
	}
	return c.handlers[c.number].handle(c)
}

func (c *call) pid() proc.PID { return proc.PID(c.caller) }

// int returns an argument of C type int, whose upper half the kernel ignores.
func (c *call) int(i int) int { return int(int32(c.args[i])) }

// waiting reports whether the caller still waits, and so whether its pid was still its own when we last used it.
func (c *call) waiting() bool {
	_, err := ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.id))
	return err == nil
}

// keep closes the descriptor when the call is answered.
func (c *call) keep(fd int, err error) (int, error) {
	if err == nil {
		c.opened = append(c.opened, fd)
	}
	return fd, err
}

// release closes a kept descriptor early.
func (c *call) release(fd int) {
	for i := len(c.opened) - 1; i >= 0; i-- {
		if c.opened[i] == fd {
			c.opened = append(c.opened[:i], c.opened[i+1:]...)
			closeAll(fd)
			return
		}
	}
}

// give makes a copy of our descriptor the call's result. It does not answer in
// the same step: interrupted, that form would return descriptor 0 to the caller.
func (c *call) give(fd, openFlags int) error { return c.add(addition{source: uint32(fd)}, openFlags) }

func (c *call) add(add addition, openFlags int) (err error) {
	add.id, add.newDescriptorOptions = c.id, uint32(openFlags&unix.O_CLOEXEC)
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		c.value, err = ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&add))
	}
	return err
}

// read fills data from the caller's memory.
func (c *call) read(address uint64, data []byte) error {
	return c.gather([]unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}, data)
}

func (c *call) gather(pieces []unix.RemoteIovec, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	n, err := unix.ProcessVMReadv(int(c.caller), []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}, pieces, 0)
	switch {
	case errors.Is(err, unix.EPERM):
		return c.deny(policy.Syscall, "any file or socket", policy.Decision{
			Rule: "broker: the program's memory is closed to it", Advice: "make the program's file readable",
		}, unix.EPERM)
	case err == nil && n < len(data):
		return unix.EFAULT
	}
	return err
}

func readValue[T any](c *call, address uint64) (value T, err error) {
	err = c.read(address, unsafe.Slice((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value)))
	return value, err
}

func writeValue[T any](c *call, address uint64, value T) error {
	if !c.waiting() {
		return unix.ESRCH
	}
	size := unsafe.Sizeof(value)
	_, err := unix.ProcessVMWritev(int(c.caller), []unix.Iovec{{Base: (*byte)(unsafe.Pointer(&value)), Len: uint64(size)}},
		[]unix.RemoteIovec{{Base: uintptr(address), Len: int(size)}}, 0)
	return err
}

// text copies a string from the caller's memory, never reading into a page that it does not reach.
func (c *call) text(address uint64) (string, error) {
	const page, usualLength = 4096, 256
	for have := 0; have < len(c.buffer); {
		at := address + uint64(have)
		chunk := c.buffer[have:min(len(c.buffer), have+int(page-at%page), 16*have+usualLength)]
		if err := c.read(at, chunk); err != nil {
			return "", err
		}
		if end := bytes.IndexByte(chunk, 0); end >= 0 {
			return string(c.buffer[:have+end]), nil
		}
		have += len(chunk)
	}
	return "", unix.ENAMETOOLONG
}

// process returns the caller's process, where pid returns its thread.
func (c *call) process() (proc.PID, error) {
	status, err := c.pid().Status()
	return proc.PID(status.Number("Tgid", 10)), err
}

// borrow returns our own descriptor for the very file that the caller has open.
func (c *call) borrow(fd int) (int, error) {
	const pidfdThread = unix.O_EXCL // from Linux 6.9
	pidfd, err := unix.PidfdOpen(int(c.caller), pidfdThread)
	if errors.Is(err, unix.EINVAL) {
		var process proc.PID
		if process, err = c.process(); err == nil {
			pidfd, err = unix.PidfdOpen(int(process), 0)
		}
	}
	if err != nil {
		return -1, err
	}
	defer unix.Close(pidfd)
	ours, err := c.keep(unix.PidfdGetfd(pidfd, fd, 0))
	switch {
	case errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS):
		return -1, c.deny(policy.Syscall, "any socket", policy.Decision{
			Rule:   "broker: this machine refuses pidfd_getfd",
			Advice: "in a container, allow that system call, as docker run --cap-add SYS_PTRACE does",
		}, unix.EPERM)
	case err == nil && !c.waiting():
		return -1, unix.ESRCH
	}
	return ours, err
}

// member reports whether a process or thread belongs to the run. The error is for one that does not exist.
func (c *call) member(pid proc.PID) (bool, error) {
	if pid == c.pid() || unix.Access(c.pid().Path("task/"+strconv.Itoa(int(pid))), unix.F_OK) == nil {
		return true, nil
	}
	return pid.Beneath(c.warden)
}

// deny records a refusal, and returns errno for the caller.
func (c *call) deny(op policy.Op, target string, d policy.Decision, errno unix.Errno) error {
	return c.record(refusal.Denial{Op: op, Target: target, Decision: d}, errno)
}

func (c *call) record(denial refusal.Denial, errno unix.Errno) error {
	process, _ := c.process() // a caller that was killed meanwhile is still on record, without these
	denial.PID = int(process)
	denial.Exe, _ = os.Readlink(c.pid().Path("exe"))
	if denial.Op == policy.Create {
		argv, _ := proc.ReadTable(c.pid().Path("cmdline"))
		denial.Argv = strings.Split(string(argv), "\x00")
	}
	thread.Ordinary(func() { c.Observer.Denied(denial) })
	return errno
}
