package broker

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"enforce/internal/origin"
	"enforce/internal/refusal"
	"enforce/policy"
)

// socket is our copy of one of the caller's.
type socket struct{ fd, family, kind int }

func (c *call) borrowSocket(fd int) (s socket, err error) {
	if s.fd, err = c.borrow(fd); err == nil {
		s.family, err = unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	}
	if err == nil {
		s.kind, err = unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_TYPE)
	}
	return s, err
}

func (s socket) internet() bool { return s.family == unix.AF_INET || s.family == unix.AF_INET6 }

func (s socket) onlyIPv6() bool {
	only, _ := unix.GetsockoptInt(s.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY)
	return s.family == unix.AF_INET6 && only == 1
}

func (s socket) blocks() bool {
	flags, err := unix.FcntlInt(uintptr(s.fd), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_NONBLOCK == 0
}

func (s socket) local() (netip.AddrPort, error) {
	a, err := localAddress(s.fd)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return a.internet()
}

func (c *call) connect() error {
	s, err := c.borrowSocket(c.int(0))
	if err != nil {
		return err
	}
	to, err := c.readAddress(c.args[1], c.int(2))
	if err == nil && to.family() == unix.AF_UNSPEC {
		return c.disconnect(s, to)
	}
	if err == nil {
		to, err = c.destination(s, to)
	}
	if err != nil {
		return err
	}
	connect := func() error { return to.call(unix.SYS_CONNECT, s.fd) }
	if s.kind == unix.SOCK_DGRAM || !s.blocks() {
		return errors.Join(connect(), c.claimSource(s))
	}
	return c.interruptibly(s.fd, connect)
}

// disconnect may give up the socket's port, and unties it from its interface.
func (c *call) disconnect(s socket, nowhere address) error {
	c.owned.drop(s.fd)
	err := nowhere.call(unix.SYS_CONNECT, s.fd)
	if err == nil && s.internet() && s.kind == unix.SOCK_DGRAM && !c.Rules.BeyondLoopback() {
		return tieToLoopback(s.fd)
	}
	return err
}

// destination judges where a socket is about to connect or send, and returns the address to use.
func (c *call) destination(s socket, to address) (address, error) {
	switch {
	case s.internet():
		return to, c.judgeInternet(s, to)
	case s.family == unix.AF_UNIX && to.family() == unix.AF_UNIX:
		return c.unixDestination(s, to)
	case s.family == unix.AF_UNIX:
		return nil, unix.EINVAL
	case s.family == unix.AF_NETLINK:
		return to, nil // without capabilities, the permitted protocols reach only the kernel
	}
	return nil, c.deny(policy.Connect, fmt.Sprintf("socket(%d)", s.family), c.Rules.Decide(policy.Request{Op: policy.Connect}, nil), unix.EACCES)
}

// judgeInternet may rewrite the address in place.
func (c *call) judgeInternet(s socket, to address) error {
	target, err := to.internet()
	if err != nil {
		return err
	}
	if target.Addr().IsUnspecified() {
		target = netip.AddrPortFrom(loopbackLike(target.Addr()), target.Port())
	}
	own := c.serves(s.kind, target)
	// A server that asked for both families was narrowed to IPv4.
	if narrowed := netip.AddrPortFrom(loopback4, target.Port()); !own && target.Addr() == netip.IPv6Loopback() && !s.onlyIPv6() && c.serves(s.kind, narrowed) {
		target, own = narrowed, true
	}
	to.setHost(target.Addr())
	// getaddrinfo sorts addresses by connecting to them, often at port 0, which leads nowhere.
	own = own || target.Addr().IsLoopback() && target.Port() == 0
	d := c.Rules.Decide(policy.Request{Op: policy.Connect, Address: target, Own: own}, nil)
	if d.Allowed {
		return nil
	}
	errno := unix.EACCES
	if target.Addr().IsLoopback() && probeBind(s.kind, target) == nil {
		errno = unix.ECONNREFUSED // the truth, and what a program that waits for its server expects
	}
	// Python's servers look up the name of their address, and /etc/hosts has none for the one that we chose.
	ourDoing := target.Port() == 53 && c.narrowed.Load() == c.caller
	return c.record(refusal.Denial{Op: policy.Connect, Target: target.String(), Decision: d, Probe: ourDoing}, errno)
}

// serves reports whether what reaches the address goes to the run itself.
func (c *call) serves(kind int, at netip.AddrPort) bool {
	if kind == unix.SOCK_STREAM {
		return c.owned.holds(ownedKey{kind: listeningTCP, address: at})
	}
	everywhere := netip.AddrPortFrom(netip.IPv4Unspecified(), at.Port())
	if at.Addr().Is6() {
		everywhere = netip.AddrPortFrom(netip.IPv6Unspecified(), at.Port())
	}
	return c.owned.holds(ownedKey{kind: boundUDP, address: at}) ||
		at.Addr().IsLoopback() && c.owned.holds(ownedKey{kind: boundUDP, address: everywhere}) || c.Duty >= Changes && c.sendsFrom(at)
}

// claimSource lets the run's own UDP servers answer the socket.
func (c *call) claimSource(s socket) error {
	if !s.internet() || s.kind != unix.SOCK_DGRAM {
		return nil
	}
	local, err := s.local()
	if err != nil || local.Port() == 0 {
		return err
	}
	if local.Addr() == netip.IPv6Unspecified() && !s.onlyIPv6() {
		err = c.owned.add(ownedKey{kind: boundUDP, address: netip.AddrPortFrom(netip.IPv4Unspecified(), local.Port())}, s.fd)
	}
	return errors.Join(err, c.owned.add(ownedKey{kind: boundUDP, address: local}, s.fd))
}

func (c *call) unixDestination(s socket, to address) (address, error) {
	name, abstract := to.unixName()
	if name == "" {
		return nil, unix.EINVAL
	}
	key := ownedKey{kind: unixSocket, name: name, socketType: s.kind}
	if !abstract {
		n, err := c.resolve(policy.Connect, unix.AT_FDCWD, name, follow)
		switch {
		case err != nil:
			return nil, err
		case !n.exists():
			return nil, unix.ENOENT
		case n.path == "" || n.stat.Mode&unix.S_IFMT != unix.S_IFSOCK:
			return nil, unix.ECONNREFUSED
		}
		name, to, key = n.path, unixAddress(n.handle()), socketFileKey(n.id())
	}
	d := c.Rules.Decide(policy.Request{Op: policy.Connect, Path: name, Own: c.owned.holds(key)}, nil)
	switch {
	case d.Allowed:
		return to, nil
	case !abstract && stale(to):
		return nil, unix.ECONNREFUSED // servers rely on this to clear what an earlier one left
	}
	return nil, c.deny(policy.Connect, name, d, unix.EACCES)
}

func socketFileKey(id origin.ID) ownedKey {
	return ownedKey{kind: unixSocket, name: fmt.Sprint(id.Device, id.Inode)}
}

// stale reports whether nobody is behind a socket file. A datagram socket's
// connect sends nothing, so a server that is there never notices.
func stale(file address) bool {
	probe, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(probe)
	return errors.Is(file.call(unix.SYS_CONNECT, probe), unix.ECONNREFUSED)
}

// probeBind finds out whether an address is free, by binding a socket that shares with nobody.
func probeBind(kind int, at netip.AddrPort) error {
	family := unix.AF_INET
	if at.Addr().Is6() {
		family = unix.AF_INET6
	}
	probe, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(probe)
	if kind == unix.SOCK_STREAM {
		// For TCP this only passes over connections that are closing.
		if err = unix.SetsockoptInt(probe, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
			return err
		}
	}
	return internetAddress(family, at).call(unix.SYS_BIND, probe)
}
