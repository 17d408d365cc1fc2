package broker

import (
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"enforce/policy"
)

// openOwnTerminal opens what /dev/tty means for the caller, who may have started a session of its own.
func (c *call) openOwnTerminal(flags int) (int, error) {
	theirs, err := c.pid().Stat()
	if err != nil {
		return -1, err
	}
	ours, err := c.warden.Stat()
	switch {
	case err != nil:
		return -1, err
	case theirs.Terminal != 0 && theirs.Terminal == ours.Terminal:
		return c.keep(unix.Open("/dev/tty", flags, 0))
	case unix.Major(theirs.Terminal) == ptsMajor:
		return c.keep(unix.Open(terminalPath(unix.Minor(theirs.Terminal)), flags, 0))
	}
	return -1, unix.ENXIO
}

func terminalPath(number uint32) string { return "/dev/pts/" + strconv.Itoa(int(number)) }

// claimTerminal makes the other end of a new pseudo-terminal the run's own.
func (c *call) claimTerminal(master int) error {
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return err
	}
	if c.Duty == Changes { // opening it only to read does not come here
		if slave, err := c.keep(unix.Open(terminalPath(number), pinFlags, 0)); err == nil {
			_ = c.claim(slave) // if this fails, so does that open
		}
	}
	return c.owned.add(ownedKey{kind: terminal, name: terminalPath(number)}, master)
}

// openTerminalPeer performs TIOCGPTPEER, which Landlock would refuse.
func (c *call) openTerminalPeer() error {
	if c.Duty == NoFiles {
		return errProceed
	}
	master, err := c.borrow(c.int(0))
	if err != nil {
		return err
	}
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, uintptr(c.int(2)|ownFlags))
	if _, err = c.keep(int(peer), failure(errno)); err != nil {
		return err
	}
	return c.give(int(peer), c.int(2))
}

// signalOnInput handles turning on O_ASYNC. A terminal then signals whichever
// group has it, and before Landlock could scope signals that may be outside the run.
func (c *call) signalOnInput(perform func(fd int) error) error {
	if c.ruleset.ScopesSignals() {
		return errProceed
	}
	fd, err := c.borrow(c.int(0))
	if err != nil {
		return err
	}
	if _, err = unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
		return c.refuseProcess(policy.Signal, "the terminal's foreground group", false)
	}
	return perform(fd)
}

func (c *call) setAsync(fd int) error {
	on, err := readValue[int32](c, c.args[2])
	if err == nil {
		_, err = ioctl(fd, fioAsync, unsafe.Pointer(&on))
	}
	return err
}

func (c *call) setFlags(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, c.int(2))
	return err
}
