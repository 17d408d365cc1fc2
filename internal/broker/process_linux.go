package broker

import (
	"errors"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
	"enforce/internal/refusal"
	"enforce/policy"
)

// reach judges acting on a process. It returns nil for one of the run's.
func (c *call) reach(op policy.Op, pid proc.PID, probe bool) error {
	member, err := c.member(pid)
	if err != nil || member {
		return err
	}
	return c.refuseProcess(op, "/proc/"+strconv.Itoa(int(pid)), probe)
}

func (c *call) refuseProcess(op policy.Op, target string, probe bool) error {
	d := c.Rules.Decide(policy.Request{Op: policy.Signal}, nil)
	return c.record(refusal.Denial{Op: op, Target: target, Decision: d, Probe: probe}, unix.EPERM)
}

// proceedIf lets a call go on whose target is a number in a register, which cannot be rewritten.
func proceedIf(err error) error {
	if err != nil {
		return err
	}
	return errProceed
}

// actsOn handles a call that changes or traces the process in one argument.
func actsOn(argument int) func(*call) error {
	return func(c *call) error {
		if c.int(argument) <= 0 {
			return errProceed // the caller itself, or invalid
		}
		return proceedIf(c.reach(policy.Syscall, proc.PID(c.int(argument)), false))
	}
}

// prioritises handles calls that take a process if argument 0 is single, and otherwise a group or a user.
func prioritises(single int) func(*call) error {
	return func(c *call) error {
		if c.int(0) != single {
			return c.refuseProcess(policy.Syscall, "the priority of a group or user", false)
		}
		return actsOn(1)(c)
	}
}

// signals handles a call whose first argument is a process or thread. Signal 0 only asks whether it exists.
func signals(signalArgument int) func(*call) error {
	return func(c *call) error {
		if c.int(0) <= 0 {
			return unix.EINVAL
		}
		return proceedIf(c.reach(policy.Signal, proc.PID(c.int(0)), c.int(signalArgument) == 0))
	}
}

func (c *call) kill() error {
	target, sig := c.int(0), unix.Signal(c.int(1))
	if target > 0 {
		return signals(1)(c)
	}
	caller, err := c.process()
	if err != nil {
		return err
	}
	everyone, group := target == -1, -target
	if target == 0 {
		if group, err = unix.Getpgid(int(caller)); err != nil {
			return err
		}
	}
	var members []proc.PID
	for pid, stat := range c.warden.Descendants() {
		if everyone && pid != caller || !everyone && stat.Group == group {
			members = append(members, pid)
		}
	}
	switch {
	case len(members) == 0 && !everyone && errors.Is(unix.Kill(-group, 0), unix.ESRCH):
		return unix.ESRCH
	case len(members) == 0:
		return c.refuseProcess(policy.Signal, "process group "+strconv.Itoa(target), sig == 0)
	case !everyone && c.ruleset.ScopesSignals():
		return errProceed
	}
	// The group may hold the supervisor and its shell, so each member is signalled alone.
	err = unix.ESRCH
	for _, pid := range members {
		if failed := unix.Kill(int(pid), sig); err != nil {
			err = failed
		}
	}
	return err
}

func (c *call) signalPidfd() error {
	pidfd, err := c.borrow(c.int(0))
	if err != nil {
		if c.int(0) < 0 && c.ruleset.ScopesSignals() {
			return errProceed // newer kernels have negative numbers for the caller itself
		}
		return err
	}
	info, err := proc.ReadTable("/proc/self/fdinfo/" + strconv.Itoa(pidfd))
	if err != nil {
		return err
	}
	pid := proc.PID(info.Number("Pid", 10))
	if pid != 0 {
		if err = c.reach(policy.Signal, pid, c.int(1) == 0); err != nil {
			return err
		}
	}
	switch {
	case c.ruleset.ScopesSignals():
		return errProceed
	case pid == 0:
		return unix.ESRCH
	case c.int(3) != 0:
		return unix.EINVAL
	}
	return unix.PidfdSendSignal(pidfd, unix.Signal(c.int(1)), nil, 0)
}

// fileOwner is struct f_owner_ex: who gets a descriptor's SIGIO.
type fileOwner struct{ kind, pid int32 }

const ownerProcess, ownerGroup = 1, 2

func ownerOf(pid int32) fileOwner {
	if pid < 0 {
		return fileOwner{ownerGroup, -pid}
	}
	return fileOwner{ownerProcess, pid}
}

// setOwner handles each way to aim SIGIO, which ends a process that does not expect it.
func (c *call) setOwner(owner fileOwner, err error) error {
	if err != nil {
		return err
	}
	// A group is the run's if its leader is, since the run's first group is led from outside.
	if owner.pid > 0 && (owner.kind != ownerGroup || !c.ruleset.ScopesSignals()) {
		if err = c.reach(policy.Signal, proc.PID(owner.pid), false); err != nil {
			return err
		}
	}
	if c.ruleset.ScopesSignals() {
		return errProceed
	}
	fd, err := c.borrow(c.int(0))
	if err != nil {
		return err
	}
	_, _, errno := unix.Syscall(unix.SYS_FCNTL, uintptr(fd), unix.F_SETOWN_EX, uintptr(unsafe.Pointer(&owner)))
	return failure(errno)
}

func (c *call) fcntl() error {
	switch c.int(1) {
	case unix.F_DUPFD:
		return c.duplicate(c.int(2), 0)
	case unix.F_DUPFD_CLOEXEC:
		return c.duplicate(c.int(2), unix.O_CLOEXEC)
	case unix.F_SETFL:
		return c.signalOnInput(c.setFlags)
	case unix.F_SETOWN:
		return c.setOwner(ownerOf(int32(c.args[2])), nil)
	}
	return c.setOwner(readValue[fileOwner](c, c.args[2]))
}
