package broker

import (
	"encoding/binary"
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The filter cannot see the address in a message, and a stream socket can be
// swapped for a datagram one after we have looked. So every message is sent from here.

const (
	streamChunk = 256 << 10
	maxDatagram = 4 << 20
	maxControl  = 128 << 10
	maxPieces   = 1024 // the kernel's UIO_MAXIOV
)

// messageHeader is struct msghdr, with the caller's addresses as numbers.
type messageHeader struct {
	name                   uint64
	nameLength             int32
	pieces, pieceCount     uint64
	control, controlLength uint64
	_                      uint64
}

// message is a copy of what the caller sends. The data stays in its memory until it is needed.
type message struct {
	to      address
	pieces  []unix.RemoteIovec
	control []byte
}

func (c *call) sendto() error {
	s, err := c.borrowSocket(c.int(0))
	if err != nil {
		return err
	}
	m := message{pieces: []unix.RemoteIovec{{Base: uintptr(c.args[1]), Len: int(c.args[2])}}}
	if m.to, err = c.readAddress(c.args[4], c.int(5)); err == nil {
		c.value, err = c.send(s, m, c.int(3))
	}
	return err
}

func (c *call) sendmsg() error {
	s, err := c.borrowSocket(c.int(0))
	if err == nil {
		c.value, _, err = c.sendHeader(s, c.args[1], c.int(2))
	}
	return err
}

func (c *call) sendmmsg() error {
	const headerSize = unsafe.Sizeof(messageHeader{})
	const entrySize = uint64(headerSize) + 8 // a header, and the bytes that it sent
	s, err := c.borrowSocket(c.int(0))
	if err == nil && !s.internet() && c.Duty >= Changes {
		return errProceed // a hook judges each message, and refuses an internet socket
	}
	for whole := true; err == nil && whole && c.value < min(int(uint32(c.args[2])), maxPieces); {
		at, kept := c.args[1]+uint64(c.value)*entrySize, len(c.opened)
		var sent int
		sent, whole, err = c.sendHeader(s, at, c.int(3))
		closeAll(c.opened[kept:]...)
		if c.opened = c.opened[:kept]; err == nil {
			err = writeValue(c, at+uint64(headerSize), uint32(sent))
		}
		if err == nil {
			c.value++
		}
	}
	if c.value > 0 {
		return nil
	}
	return err
}

func (c *call) sendHeader(s socket, at uint64, flags int) (sent int, whole bool, err error) {
	header, err := readValue[messageHeader](c, at)
	switch {
	case err != nil:
		return 0, false, err
	case header.pieceCount > maxPieces:
		return 0, false, unix.EMSGSIZE
	case header.controlLength > maxControl:
		return 0, false, unix.ENOBUFS
	}
	m := message{pieces: make([]unix.RemoteIovec, header.pieceCount), control: make([]byte, header.controlLength)}
	if header.name != 0 {
		m.to, err = c.readAddress(header.name, int(header.nameLength))
	}
	raw := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(m.pieces))), len(m.pieces)*unix.SizeofIovec)
	if err = errors.Join(err, c.read(header.pieces, raw), c.read(header.control, m.control)); err == nil {
		err = c.translate(m.control)
	}
	if err != nil {
		return 0, false, err
	}
	size := m.size()
	sent, err = c.send(s, m, flags)
	return sent, sent == size, err
}

// size returns the bytes of data, or -1 if the lengths make no sense.
func (m message) size() (total int) {
	for _, piece := range m.pieces {
		if total += piece.Len; piece.Len < 0 || total < 0 {
			return -1
		}
	}
	return total
}

func (m *message) skip(n int) {
	for i := range m.pieces {
		taken := min(n, m.pieces[i].Len)
		m.pieces[i].Base += uintptr(taken)
		m.pieces[i].Len -= taken
		n -= taken
	}
}

// translate rewrites control messages in place, walking them exactly as the
// kernel will: a number that we missed would name one of the supervisor's descriptors.
func (c *call) translate(control []byte) (err error) {
	for len(control) >= unix.SizeofCmsghdr {
		header := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
		if header.Len < unix.SizeofCmsghdr || header.Len > uint64(len(control)) {
			return unix.EINVAL
		}
		data := control[unix.SizeofCmsghdr:header.Len]
		switch [2]int32{header.Level, header.Type} {
		case [2]int32{unix.SOL_SOCKET, unix.SCM_RIGHTS}:
			if len(data) > 4*253 { // the kernel's SCM_MAX_FD
				return unix.EINVAL
			}
			for ; len(data) >= 4; data = data[4:] {
				fd, err := c.borrow(int(int32(binary.NativeEndian.Uint32(data))))
				if err != nil {
					return err
				}
				binary.NativeEndian.PutUint32(data, uint32(fd))
			}
		case [2]int32{unix.SOL_SOCKET, unix.SCM_CREDENTIALS}:
			// The kernel would let us claim our saved user id, and no pid but ours.
			if len(data) < unix.SizeofUcred || binary.NativeEndian.Uint32(data[4:]) != uint32(c.uid) {
				return unix.EPERM
			}
			binary.NativeEndian.PutUint32(data, uint32(os.Getpid()))
		case [2]int32{unix.IPPROTO_IP, unix.IP_PKTINFO}:
			err = c.judgeInterface(data, 0)
		case [2]int32{unix.IPPROTO_IPV6, unix.IPV6_PKTINFO}, [2]int32{unix.IPPROTO_IPV6, unix.IPV6_2292PKTINFO}:
			err = c.judgeInterface(data, 16)
		case [2]int32{unix.IPPROTO_IP, unix.IP_RETOPTS}, [2]int32{unix.IPPROTO_IPV6, unix.IPV6_RTHDR},
			[2]int32{unix.IPPROTO_IPV6, unix.IPV6_2292RTHDR}:
			err = c.refuseRouting()
		}
		if err != nil {
			return err
		}
		control = control[min(len(control), unix.CmsgSpace(int(header.Len)-unix.SizeofCmsghdr)):]
	}
	return nil
}

// judgeInterface checks the interface number at an offset in a control message.
// Sent through a real interface, even a packet for 127.0.0.1 leaves the machine.
func (c *call) judgeInterface(data []byte, offset int) error {
	if len(data) < offset+4 || binary.NativeEndian.Uint32(data[offset:]) <= loopbackInterface || c.Rules.Unrestricted() {
		return nil
	}
	return c.refuseInterface()
}

func (c *call) send(s socket, m message, flags int) (sent int, err error) {
	left, stream := m.size(), s.kind == unix.SOCK_STREAM
	switch {
	case left < 0:
		return 0, unix.EINVAL
	case !stream && left > maxDatagram:
		return 0, unix.EMSGSIZE
	case flags&unix.MSG_ZEROCOPY != 0:
		return 0, unix.ENOBUFS // the kernel's way to ask for an ordinary send
	case stream && s.internet() && flags&unix.MSG_FASTOPEN == 0:
		m.to = nil // TCP ignores it
	case len(m.to) > 0:
		if m.to, err = c.destination(s, m.to); err != nil {
			return 0, err
		}
	}
	size := left
	if stream {
		size = min(left, streamChunk)
	}
	for data := make([]byte, size); ; {
		data = data[:min(left, size)]
		var n int
		if err = c.gather(m.pieces, data); err == nil {
			n, err = c.sendChunk(s, m, data, flags)
		}
		if sent, left = sent+n, left-n; err != nil || left == 0 || !stream {
			break
		}
		m.skip(n)
		m.to, m.control, flags = nil, nil, flags&^unix.MSG_FASTOPEN
	}
	if errors.Is(err, unix.EPIPE) && sent == 0 && stream && flags&unix.MSG_NOSIGNAL == 0 {
		if process, err := c.process(); err == nil && c.waiting() {
			_ = unix.Tgkill(int(process), int(c.caller), unix.SIGPIPE) // it has its EPIPE either way
		}
	}
	if sent > 0 || err == nil {
		return sent, c.claimSource(s)
	}
	return 0, err
}

func (c *call) sendChunk(s socket, m message, data []byte, flags int) (sent int, err error) {
	if !c.waiting() {
		return 0, unix.ESRCH
	}
	header := unix.Msghdr{
		Iov: &unix.Iovec{Base: unsafe.SliceData(data), Len: uint64(len(data))}, Iovlen: 1,
		Control: unsafe.SliceData(m.control), Controllen: uint64(len(m.control)),
	}
	if len(m.to) > 0 {
		header.Name, header.Namelen = &m.to[0], uint32(len(m.to))
	}
	attempt := func(flags int) error {
		n, _, errno := unix.Syscall(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&header)), uintptr(flags|unix.MSG_NOSIGNAL))
		sent = max(int(n), 0)
		return failure(errno)
	}
	// Most sends do not wait, and need no watcher.
	if err = unix.EAGAIN; flags&unix.MSG_FASTOPEN == 0 || flags&unix.MSG_DONTWAIT != 0 || !s.blocks() {
		err = attempt(flags | unix.MSG_DONTWAIT)
	}
	if errors.Is(err, unix.EAGAIN) && flags&unix.MSG_DONTWAIT == 0 && s.blocks() {
		err = c.interruptibly(s.fd, func() error { return attempt(flags) })
	}
	return sent, err
}
