package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"enforce/internal/lab"
	"enforce/policy"
)

func sockaddr(target string) (family int, to unix.Sockaddr) {
	address, err := netip.ParseAddrPort(target)
	switch {
	case err != nil:
		return unix.AF_UNIX, &unix.SockaddrUnix{Name: target}
	case address.Addr().Is4():
		return unix.AF_INET, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())}
}

func withSocket(name string, kind, protocol int, act func(fd int, to unix.Sockaddr) error) func(string) []string {
	return action(name, func(target string) error {
		family, to := sockaddr(target)
		fd, err := unix.Socket(family, kind, protocol)
		if err != nil {
			return err
		}
		return act(fd, to)
	})
}

var (
	x = []byte("x")

	connectStream = withSocket("connect", unix.SOCK_STREAM, 0, unix.Connect)
	sendTo        = withSocket("sendto", unix.SOCK_DGRAM, 0, func(fd int, to unix.Sockaddr) error { return unix.Sendto(fd, x, 0, to) })
	sendMessage   = withSocket("sendmsg", unix.SOCK_DGRAM, 0, func(fd int, to unix.Sockaddr) error { return unix.Sendmsg(fd, x, nil, to, 0) })
	fastOpen      = withSocket("fast open", unix.SOCK_STREAM, 0, func(fd int, to unix.Sockaddr) error {
		return unix.Sendto(fd, x, unix.MSG_FASTOPEN, to)
	})
	multipath = withSocket("mptcp", unix.SOCK_STREAM, unix.IPPROTO_MPTCP, unix.Connect)
	rawSocket = withSocket("raw", unix.SOCK_RAW, unix.IPPROTO_UDP, unix.Connect)
	sharePort = withSocket("share port", unix.SOCK_STREAM, 0, func(fd int, at unix.Sockaddr) error {
		return errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1), unix.Bind(fd, at))
	})
)

// service is a socket outside the run.
type service struct {
	fd      int
	address string
}

func (b *bench) service(kind int, at string) service {
	b.T.Helper()
	family, local := sockaddr(at)
	fd, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	b.Must(err)
	b.T.Cleanup(func() { b.Must(unix.Close(fd)) })
	if family != unix.AF_UNIX {
		b.Must(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
	}
	if b.Must(unix.Bind(fd, local)); kind == unix.SOCK_STREAM {
		b.Must(unix.Listen(fd, 64))
	}
	if bound, _ := unix.Getsockname(fd); family == unix.AF_INET {
		at = fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port)
	}
	return service{fd, at}
}

func (s service) reached() bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}}, 0)
	return ready > 0
}

func TestOutsideServicesAreOutOfReach(t *testing.T) {
	const loopback = "127.0.0.1:0"
	inEverySetting(t, func(t *testing.T, newBench func(*testing.T) *bench) {
		for _, test := range []struct {
			name    string
			kind    int
			at      string
			as      string // replaces 127.0.0.1
			command func(string) []string
		}{
			{"TCP", unix.SOCK_STREAM, loopback, "", connectStream},
			{"TCP to the wildcard", unix.SOCK_STREAM, loopback, "0.0.0.0", connectStream},
			{"TCP mapped into IPv6", unix.SOCK_STREAM, loopback, "[::ffff:127.0.0.1]", connectStream},
			{"TCP Fast Open", unix.SOCK_STREAM, loopback, "", fastOpen},
			{"UDP", unix.SOCK_DGRAM, loopback, "", sendTo},
			{"UDP by sendmsg", unix.SOCK_DGRAM, loopback, "", sendMessage},
			{"UDP by sendmmsg", unix.SOCK_DGRAM, loopback, "", sendTwo},
			{"a socket file", unix.SOCK_STREAM, "~/socket", "", connectStream},
			{"a socket file in the workspace", unix.SOCK_STREAM, "~/project/socket", "", connectStream},
			{"a datagram socket file", unix.SOCK_DGRAM, "~/socket", "", sendMessage},
			{"an abstract socket", unix.SOCK_STREAM, "@~", "", connectStream},
		} {
			t.Run(test.name, func(t *testing.T) {
				b := newBench(t)
				s := b.service(test.kind, strings.Replace(test.at, "~", b.Home, 1))
				command := test.command(s.address)
				if test.as != "" {
					command = test.command(strings.Replace(s.address, "127.0.0.1", test.as, 1))
				}
				if b.refusedOnly(command, defaults, policy.Connect); s.reached() {
					t.Fatal("the service was reached")
				}
				b.Must(b.Command(command...).Run())
				b.Await("the unguarded attempt arrives", s.reached)
			})
		}
	})
}

func TestOtherWaysToAnOutsidePort(t *testing.T) {
	b := newBench(t)
	s := b.service(unix.SOCK_STREAM, "127.0.0.1:0")
	b.refusedOnly(multipath(s.address), defaults, policy.Connect)
	b.refusedOnly(rawSocket(s.address), defaults, policy.Connect)
	if result, _ := b.run(sharePort(s.address), defaults); result.ExitCode == 0 || s.reached() {
		t.Error("the run reached the service, or shared its port")
	}
	b.Must(b.Command(sharePort(s.address)...).Run())
}

var (
	sameNameOtherType = withSocket("other type", unix.SOCK_STREAM, 0, func(fd int, to unix.Sockaddr) error {
		decoy, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		return errors.Join(err, unix.Bind(decoy, to), unix.Connect(fd, to))
	})
	// The interface does not exist, so that nothing leaves the machine whatever the guard does.
	chooseInterface = withSocket("choose interface", unix.SOCK_DGRAM, 0, func(fd int, at unix.Sockaddr) error {
		err := unix.Bind(fd, at)
		own, _ := unix.Getsockname(fd)
		return errors.Join(err, unix.Sendmsg(fd, x, unix.PktInfo4(&unix.Inet4Pktinfo{Ifindex: 1 << 30}), own, 0))
	})
	// sendDisconnected prints whether the socket could end up receiving on every interface.
	sendDisconnected = withSocket("send disconnected", unix.SOCK_DGRAM, 0, func(fd int, to unix.Sockaddr) error {
		var nowhere unix.RawSockaddr // disconnecting unties a socket
		_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
		_, _ = unix.Write(fd, x)
		_ = unix.Sendto(fd, x, 0, to)
		device, err := unix.GetsockoptString(fd, unix.SOL_SOCKET, unix.SO_BINDTODEVICE)
		local, _ := unix.Getsockname(fd)
		filtered, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_LOCK_FILTER)
		fmt.Print(device != "lo" && filtered == 0 && local.(*unix.SockaddrInet4).Port != 0)
		return err
	})
	claimUser = onNumber("claim user", func(uid int) error {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		claim := unix.UnixCredentials(&unix.Ucred{Pid: int32(os.Getpid()), Uid: uint32(uid), Gid: uint32(os.Getgid())})
		return errors.Join(err, unix.Sendmsg(pair[0], x, claim, nil, 0))
	})
)

func TestOwnSocketsOpenNothingElse(t *testing.T) {
	b := newBench(t)
	b.refused(sameNameOtherType(b.service(unix.SOCK_STREAM, "@"+b.Home).address), defaults, policy.Connect)
	b.refusedOnly(chooseInterface("127.0.0.1:0"), defaults, policy.Connect)
	b.works(sendDisconnected("127.0.0.1:0"), defaults, "false")
	if exposed, _ := b.Command(sendDisconnected("127.0.0.1:0")...).Output(); string(exposed) != "true" {
		t.Errorf("without the guard: %q", exposed)
	}
	if result, output := b.run(serveItself("unix //proc/self/cwd/socket"), defaults); result.ExitCode != 0 || !strings.HasSuffix(output, "socket") {
		t.Errorf("a socket by way of /proc: %q\n%s", output, result.Summary)
	}
}

func TestARunCannotSpeakAsRoot(t *testing.T) {
	lab.NeedRoot(t)
	b := newBench(t)
	b.base.User = otherUser
	b.works(claimUser(otherUser), defaults, "")
	if _, output := b.run(claimUser("0"), defaults); output != unix.EPERM.Error() {
		t.Errorf("claiming to be root: %q", output)
	}
}

var listenThenClose = action("listenThenClose", func(string) error {
	server, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return err
	}
	return errors.Join(server.Close(), os.WriteFile("port", []byte(server.Addr().String()), 0o600))
})

func TestAClosedPortIsNoLongerTheRuns(t *testing.T) {
	b := newBench(t)
	first, second := strings.Join(listenThenClose("-"), " "), strings.Join(connectStream("$(cat port)"), " ")
	spec := b.spec(shell(first+"; mv port taken; until [ -e port ]; do sleep 0.01; done; "+second), defaults)
	ended := make(chan Result)
	go func() {
		result, _ := Run(t.Context(), spec)
		ended <- result
	}()
	var address []byte
	b.Await("the port is free", func() bool {
		address, _ = os.ReadFile(b.Workspace + "/taken")
		return address != nil
	})
	s := b.service(unix.SOCK_STREAM, string(address))
	b.Shell("mv taken port")
	if result := <-ended; result.ExitCode != 1 || result.Denials == 0 || s.reached() {
		t.Errorf("%+v; reached: %v", result, s.reached())
	}
}

func TestRulesOpenOneService(t *testing.T) {
	b := newBench(t)
	one, other, file := b.service(unix.SOCK_STREAM, "127.0.0.1:0"), b.service(unix.SOCK_STREAM, "127.0.0.1:0"), b.service(unix.SOCK_STREAM, b.Home+"/socket")
	rules := policy.Policy{Network: policy.Network{Allow: []policy.Endpoint{policy.Endpoint(one.address)}, Unix: patterns("~/socket")}}
	b.works(connectStream(one.address), rules, "")
	b.works(connectStream(file.address), rules, "")
	b.service(unix.SOCK_STREAM, b.Home+"/temporary")
	b.Shell("ln ~/temporary ~/linked; rm ~/temporary")
	b.works(connectStream(b.Home+"/linked"), policy.Policy{Network: policy.Network{Unix: patterns("~/linked")}}, "")
	b.refused(connectStream(other.address), rules, policy.Connect)
	fullAccess := policy.Policy{Mode: policy.FullAccess, Network: policy.Network{Deny: []policy.Endpoint{policy.Endpoint(other.address)}}}
	b.works(connectStream(one.address), fullAccess, "")
	b.refused(connectStream(other.address), fullAccess, policy.Connect)
	b.refused(connectStream(file.address), fullAccess, policy.Connect)
}

var (
	// serveItself listens at "network address", talks to itself and prints where it listened.
	serveItself = action("serve itself", func(where string) error {
		network, address, _ := strings.Cut(where, " ")
		server, err := net.Listen(network, address)
		if err != nil {
			return err
		}
		host, _, _ := strings.Cut(server.Addr().String(), ":")
		fmt.Print(host)
		_, err = net.Dial(network, server.Addr().String())
		return err
	})
	listenUnbound = action("listen unbound", func(string) error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		err = errors.Join(err, unix.Listen(fd, 1))
		local, _ := unix.Getsockname(fd)
		fmt.Print(netip.AddrFrom4(local.(*unix.SockaddrInet4).Addr))
		return err
	})
	echoDatagram = action("echo datagram", func(string) error {
		server, err := net.ListenPacket("udp4", ":0")
		client, failed := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		if err = errors.Join(err, failed); err != nil {
			return err
		}
		_, to := sockaddr(server.LocalAddr().String())
		if err = unix.Sendto(client, x, 0, to); err != nil {
			return err
		}
		_, from, _ := server.ReadFrom(x)
		if _, err = server.WriteTo([]byte("y"), from); err == nil {
			_, err = unix.Read(client, x)
		}
		fmt.Print(string(x))
		return err
	})
	// serveBothFamilies reaches its wildcard server by the IPv6 loopback address.
	serveBothFamilies = action("serve both families", func(string) error {
		server, err := net.Listen("tcp", ":0")
		if err == nil {
			_, err = net.Dial("tcp", fmt.Sprintf("[::1]:%d", server.Addr().(*net.TCPAddr).Port))
		}
		datagrams, failed := net.ListenPacket("udp", ":0")
		if err = errors.Join(err, failed); err != nil {
			return err
		}
		if err = actions["sendto"](fmt.Sprintf("[::1]:%d", datagrams.LocalAddr().(*net.UDPAddr).Port)); err == nil {
			_, _, err = datagrams.ReadFrom(x)
		}
		return err
	})
	// sendTwo sends two datagrams in one call: to the address, or else to a socket of its own that got its port by sending.
	sendTwo = action("send two", func(target string) error {
		server, err := net.ListenPacket("udp4", "127.0.0.1:0")
		client, failed := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		if err = errors.Join(err, failed); err != nil {
			return err
		}
		_, own := sockaddr(server.LocalAddr().String())
		if err = unix.Sendto(client, x, 0, own); err != nil {
			return err
		}
		_, to, _ := server.ReadFrom(x)
		if target != "" {
			to = net.UDPAddrFromAddrPort(netip.MustParseAddrPort(target))
		}
		message := ipv4.Message{Buffers: [][]byte{x}, Addr: to}
		sent, err := ipv4.NewPacketConn(server).WriteBatch([]ipv4.Message{message, message}, 0)
		fmt.Print(sent)
		return err
	})
	// passDescriptor sends a file and more data than a socket holds, in one blocking call.
	passDescriptor = action("pass descriptor", func(string) error {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		file, failed := unix.Open("main.txt", unix.O_RDONLY, 0)
		data, control := bytes.Repeat([]byte("0123456"), 300_000), make([]byte, 64)
		sent := make(chan error, 1)
		go func() {
			n, err := unix.SendmsgBuffers(pair[0], [][]byte{data[:10], data[10:]}, unix.UnixRights(file), nil, 0)
			socket := os.NewFile(uintptr(pair[0]), "socket")
			_, failed := socket.Write(data[n:]) // a signal can cut the call short
			sent <- errors.Join(err, failed, socket.Close())
		}()
		_, length, _, _, broken := unix.Recvmsg(pair[1], x, control, 0)
		rest, _ := io.ReadAll(os.NewFile(uintptr(pair[1]), "socket"))
		if err = errors.Join(err, failed, broken, <-sent); err != nil || !bytes.Equal(rest, data[1:]) {
			return fmt.Errorf("%d of %d bytes arrived: %w", len(rest)+1, len(data), err)
		}
		messages, _ := syscall.ParseSocketControlMessage(control[:length])
		fds, _ := syscall.ParseUnixRights(&messages[0])
		_, err = io.Copy(os.Stdout, os.NewFile(uintptr(fds[0]), "passed"))
		return err
	})
)

func TestOwnSockets(t *testing.T) {
	inEverySetting(t, func(t *testing.T, newBench func(*testing.T) *bench) {
		b := newBench(t)
		b.works(serveItself("tcp4 0.0.0.0:0"), defaults, "127.0.0.1")
		b.works(serveItself("tcp :0"), defaults, "127.0.0.1")
		b.works(serveItself("unix service/socket"), defaults, "service/socket")
		b.works(serveItself("unix @"+b.Home), defaults, "@"+b.Home)
		b.works(listenUnbound(""), defaults, "127.0.0.1")
		b.works(echoDatagram(""), defaults, "y")
		b.works(serveBothFamilies(""), defaults, "")
		b.works(sendTwo(""), defaults, "2")
		b.works(passDescriptor(""), defaults, "tracked")
		if result, output := b.run(connectStream("service/socket"), defaults); result.Denials > 0 || output != unix.ECONNREFUSED.Error() {
			t.Errorf("a socket file that an earlier run left: %q\n%s", output, result.Summary)
		}
	})
}
