package broker

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/origin"
	"enforce/internal/thread"
	"enforce/landlock"
	"enforce/policy"
)

func (c *call) bind() error {
	s, err := c.borrowSocket(c.int(0))
	if err != nil {
		return err
	}
	at, err := c.readAddress(c.args[1], c.int(2))
	switch name, abstract := at.unixName(); {
	case err != nil:
		return err
	case s.internet():
		return c.bindInternet(s, at)
	case c.Duty == NoFiles:
		return errProceed // we could not keep names still meanwhile. A hook judges the file, and refuses an internet socket.
	case s.family == unix.AF_UNIX && at.family() == unix.AF_UNIX && name != "" && !abstract:
		return c.bindFile(s, at, name)
	}
	if err = at.call(unix.SYS_BIND, s.fd); err != nil || s.family != unix.AF_UNIX {
		return err
	}
	if at, err = localAddress(s.fd); err != nil { // the kernel may have chosen the name
		return err
	}
	name, _ := at.unixName()
	return c.owned.add(ownedKey{kind: unixSocket, name: name, socketType: s.kind}, s.fd)
}

func (c *call) bindInternet(s socket, at address) error {
	local, err := at.internet()
	if err != nil {
		return err
	}
	// A client of the outside network picks its source this way. It still cannot listen there.
	client := c.Rules.BeyondLoopback() && local.Port() == 0 && (s.kind == unix.SOCK_DGRAM || !local.Addr().IsUnspecified())
	if local.Addr().IsUnspecified() && !client {
		local = netip.AddrPortFrom(s.loopback(), local.Port())
		at.setHost(local.Addr())
		if s.family == unix.AF_INET6 && s.kind == unix.SOCK_STREAM {
			c.narrowed.Store(c.caller)
			c.narrowing[0].Store(time.Now().UnixNano())
		}
	}
	if d := c.Rules.Decide(policy.Request{Op: policy.Listen, Address: local}, nil); !d.Allowed && !client {
		return c.deny(policy.Listen, local.String(), d, unix.EACCES)
	}
	key := ownedKey{kind: boundUDP, address: local}
	if s.kind == unix.SOCK_STREAM {
		key.kind = boundTCP
	}
	c.names.Lock()
	defer c.names.Unlock()
	// SO_REUSEPORT would let the run share an outside service's port, take its clients and pass for its owner.
	if local.Port() != 0 && !c.owned.holds(key) {
		err = probeBind(s.kind, local)
	}
	if err == nil {
		err = at.call(unix.SYS_BIND, s.fd)
	}
	if err == nil {
		key.address, err = s.local()
	}
	if err != nil {
		return err
	}
	return c.owned.add(key, s.fd)
}

// loopback is what a wildcard is narrowed to. A socket for both families gets
// IPv4, which is what more clients try.
func (s socket) loopback() netip.Addr {
	if s.onlyIPv6() {
		return netip.IPv6Loopback()
	}
	return loopback4
}

// bindFile makes a socket file. Programs read the address back, so the kernel
// must get the caller's own string, and walks it once more. Meanwhile the run
// cannot change a name, and Landlock confines the attempt to the judged folder.
func (c *call) bindFile(s socket, at address, name string) error {
	c.names.Lock()
	defer c.names.Unlock()
	n, err := c.resolve(policy.Create, unix.AT_FDCWD, name, entry)
	if err != nil {
		return err
	}
	if n.exists() {
		return unix.EADDRINUSE
	}
	d, err := c.judge(policy.Create, n, policy.Special)
	if err != nil {
		return err
	}
	start, err := c.pinDescriptor(unix.AT_FDCWD)
	if err != nil {
		return err
	}
	if n.viaProc {
		start, at = n.folder, unixAddress(n.name)
	}
	bound := make(chan error)
	thread.Disposable(func() {
		binder := &call{worker: &worker{Broker: c.Broker}, notification: c.notification}
		bound <- binder.bindFrom(start, n.folder, s, at)
	})
	if err = <-bound; err != nil {
		return err
	}
	c.remember(d, n)
	stat, err := origin.Stat(n.folder, n.name)
	if err != nil {
		return err
	}
	return c.owned.add(socketFileKey(origin.IDOf(&stat)), s.fd)
}

// bindFrom runs on a thread of its own, which it leaves confined.
func (c *call) bindFrom(start, folder int, s socket, at address) error {
	home, err := unix.Open("/proc/thread-self/cwd", pinFlags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(home)
	if err = c.assumeIdentity(); err != nil {
		return err
	}
	return c.withUmask(func() error {
		if name, _ := at.unixName(); name[0] != '/' {
			if err := unix.Fchdir(start); err != nil {
				return err
			}
			defer unix.Fchdir(home) //nolint:errcheck // it matters only where the folder is shared, and cannot be mended
		}
		if err := landlock.ConfineBind(folder); err != nil {
			return err
		}
		return at.call(unix.SYS_BIND, s.fd)
	})
}

func (c *call) listen() error {
	s, err := c.borrowSocket(c.int(0))
	if err != nil {
		return err
	}
	if !s.internet() && c.Duty >= ExceptSignals {
		return errProceed // so that peers see the caller. A hook refuses it for an internet socket.
	}
	if !s.internet() || s.kind != unix.SOCK_STREAM {
		return unix.Listen(s.fd, c.int(1))
	}
	if c.narrowed.CompareAndSwap(c.caller, 0) {
		c.narrowing[1].Store(time.Now().UnixNano())
	}
	// Listening on an unbound socket would bind every interface. On a bound one this fails, and changes nothing.
	_ = internetAddress(s.family, netip.AddrPortFrom(s.loopback(), 0)).call(unix.SYS_BIND, s.fd)
	if _, err = c.judgeListener(s); err != nil {
		return err
	}
	if err = unix.Listen(s.fd, c.int(1)); err != nil {
		return err
	}
	// Another thread may have unbound it in between.
	local, err := c.judgeListener(s)
	if err != nil {
		return errors.Join(err, unix.Shutdown(s.fd, unix.SHUT_RDWR))
	}
	thread.Ordinary(func() { c.Observer.Listening(local.Port()) })
	_ = c.claim(s.fd) // past the hooks' limit, the server works but the run cannot reach it
	return c.owned.add(ownedKey{kind: listeningTCP, address: local}, s.fd)
}

func (c *call) judgeListener(s socket) (netip.AddrPort, error) {
	local, err := s.local()
	if d := c.Rules.Decide(policy.Request{Op: policy.Listen, Address: local}, nil); err == nil && !d.Allowed {
		err = c.deny(policy.Listen, local.String(), d, unix.EACCES)
	}
	return local, err
}
