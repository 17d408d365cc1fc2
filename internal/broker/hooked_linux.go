package broker

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
	"enforce/internal/refusal"
	"enforce/policy"
)

// Hooks are the kernel's side of a run whose Duty is shared with them.
type Hooks interface {
	// Claim tells them that an open file or socket is the run's own.
	Claim(fd int) error
}

// claim lets the hooks recognise a socket that the broker has made or set listening.
func (c *call) claim(fd int) error {
	if c.Duty < Changes {
		return nil
	}
	return c.Hooks.Claim(fd)
}

// redirected is connect or sendto beside hooks, which judge any address but cannot rewrite one.
// A server that asked for both families was narrowed to IPv4, so only its clients are served here.
func redirected(address int, perform func(*call) error) handling {
	handle := func(c *call) error {
		to, err := c.readAddress(c.args[address], c.int(address+1))
		target, _ := to.internet()
		narrowed := netip.AddrPortFrom(loopback4, target.Port())
		if err == nil && (target.Addr() == netip.IPv6Loopback() || target.Addr() == netip.IPv6Unspecified()) &&
			(c.owned.holds(ownedKey{kind: listeningTCP, address: narrowed}) || c.owned.holds(ownedKey{kind: boundUDP, address: narrowed})) {
			return perform(c)
		}
		return errProceed
	}
	return brokered(handle, only(address+1, shortInet6, unix.SizeofSockaddrInet6, storageSize)...)
}

// Provoked reports whether a refusal by the hooks is our own doing. Python's servers look up
// the name of their address, and /etc/hosts has none for the one that we narrowed it to.
func (b *Broker) Provoked(d refusal.Denial, moment time.Time) bool {
	began, ended := b.narrowing[0].Load(), b.narrowing[1].Load()
	during := began != 0 && moment.UnixNano() >= began && (ended < began || moment.UnixNano() <= ended)
	return during && d.Op == policy.Connect && strings.HasSuffix(d.Target, ":53")
}

// receiveOnlyFromLoopback lasts where a tie to loopback does not: disconnecting
// ends the tie, and beside hooks the broker does not see that call.
func receiveOnlyFromLoopback(fd int) error {
	const arrivedOn, everything = 0xfffff000 + 8, 0xffffffff // SKF_AD_OFF + SKF_AD_IFINDEX
	filter := program{load(arrivedOn), jump(unix.BPF_JEQ, loopbackInterface, 1), give(0), give(everything)}
	if err := unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}); err != nil {
		return err
	}
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_LOCK_FILTER, 1)
}

// sendsFrom reports whether one of the run's UDP sockets has the loopback address.
// Beside hooks the broker does not see a socket get its port by sending.
func (c *call) sendsFrom(at netip.AddrPort) bool {
	const addressColumn, inodeColumn = 1, 9
	for _, name := range []string{"net/udp", "net/udp6"} {
		table, _ := proc.ReadTable(c.pid().Path(name)) // unreadable, it shows none
		for line := range bytes.Lines(table) {
			columns := bytes.Fields(line)
			if len(columns) <= inodeColumn {
				continue
			}
			local := listedAddress(columns[addressColumn])
			everywhere := local.Addr().IsUnspecified() && local.Addr().Is4() == at.Addr().Is4()
			if local.Port() == at.Port() && (local == at || everywhere && at.Addr().IsLoopback()) &&
				c.owned.holds(ownedKey{kind: madeUDP, name: string(columns[inodeColumn])}) {
				return true
			}
		}
	}
	return false
}

// listedAddress reads an address as /proc/net shows it: words in the machine's order, then the port.
func listedAddress(column []byte) netip.AddrPort {
	digits, portDigits, _ := bytes.Cut(column, []byte(":"))
	port, _ := strconv.ParseUint(string(portDigits), 16, 16)
	host, _ := hex.AppendDecode(nil, digits)
	for word := host; len(word) >= 4; word = word[4:] {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	address, _ := netip.AddrFromSlice(host)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}

// claimUDP lets both the hooks and sendsFrom recognise a new socket.
func (c *call) claimUDP(fd int) error {
	var stat unix.Stat_t
	if c.Duty < Changes {
		return nil
	}
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	_ = c.claim(fd) // past the hooks' limit, the socket works but the run's others cannot reach it
	return c.owned.add(ownedKey{kind: madeUDP, name: strconv.FormatUint(stat.Ino, 10)}, fd)
}
