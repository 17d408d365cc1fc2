package broker

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// address is a struct sockaddr. It stays in bytes, so that what was judged is exactly what is used.
type address []byte

const (
	familySize = 2
	// shortInet6 is a struct sockaddr_in6 without its scope, which the kernel accepts.
	shortInet6  = 24
	storageSize = 128
)

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func (c *call) readAddress(pointer uint64, length int) (address, error) {
	if length < 0 || length > storageSize {
		return nil, unix.EINVAL
	}
	a := make(address, length)
	return a, c.read(pointer, a)
}

func (a address) family() int {
	if len(a) < familySize {
		return -1
	}
	return int(binary.NativeEndian.Uint16(a))
}

// host returns the bytes of an internet address, or nil if it is none.
func (a address) host() []byte {
	switch {
	case a.family() == unix.AF_INET && len(a) >= unix.SizeofSockaddrInet4:
		return a[4:8]
	case a.family() == unix.AF_INET6 && len(a) >= shortInet6:
		return a[8:24]
	}
	return nil
}

// internet returns the address and port. An IPv4 address mapped into IPv6 comes back as IPv4.
func (a address) internet() (netip.AddrPort, error) {
	host, ok := netip.AddrFromSlice(a.host())
	if !ok && (a.family() == unix.AF_INET || a.family() == unix.AF_INET6 || a.family() < 0) {
		return netip.AddrPort{}, unix.EINVAL
	}
	if !ok {
		return netip.AddrPort{}, unix.EAFNOSUPPORT
	}
	return netip.AddrPortFrom(host.Unmap(), binary.BigEndian.Uint16(a[2:])), nil
}

func (a address) setHost(host netip.Addr) {
	wide := host.As16()
	copy(a.host(), wide[len(wide)-len(a.host()):])
}

func internetAddress(family int, at netip.AddrPort) address {
	a := make(address, unix.SizeofSockaddrInet6)
	binary.NativeEndian.PutUint16(a, uint16(family))
	binary.BigEndian.PutUint16(a[2:], at.Port())
	a.setHost(at.Addr())
	return a
}

func loopbackLike(host netip.Addr) netip.Addr {
	if host.Is4() {
		return loopback4
	}
	return netip.IPv6Loopback()
}

// unixName returns a path, or an abstract name with "@" for its leading NUL.
func (a address) unixName() (name string, abstract bool) {
	if len(a) > familySize && a[familySize] == 0 {
		return "@" + string(a[familySize+1:]), true
	}
	path, _, _ := bytes.Cut(a[min(familySize, len(a)):], []byte{0})
	return string(path), false
}

func unixAddress(path string) address {
	return append(binary.NativeEndian.AppendUint16(nil, unix.AF_UNIX), path...)
}

// call makes a bind or connect call.
func (a address) call(trap uintptr, fd int) error {
	_, _, errno := unix.Syscall(trap, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(a))), uintptr(len(a)))
	return failure(errno)
}

func localAddress(fd int) (address, error) {
	a, length := make(address, unix.SizeofSockaddrAny), uint32(unix.SizeofSockaddrAny)
	_, _, errno := unix.Syscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&a[0])), uintptr(unsafe.Pointer(&length)))
	return a[:min(int(length), len(a))], failure(errno)
}
