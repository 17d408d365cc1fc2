package broker

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"enforce/internal/refusal"
	"enforce/policy"
)

// Making a socket and setting its options: what could take packets somewhere other than their judged address.

const (
	socketTypeMask    = 0xf
	loopbackInterface = 1 // in every network namespace
)

// makeSocket answers for the kinds of socket that the filter does not let through.
func (c *call) makeSocket() error {
	family, kind, protocol := c.int(0), c.int(1)&socketTypeMask, c.int(2)
	internet := c.number == unix.SYS_SOCKET && (family == unix.AF_INET || family == unix.AF_INET6)
	if internet && kind == unix.SOCK_DGRAM && (protocol == 0 || protocol == unix.IPPROTO_UDP) {
		return c.makeUDPSocket()
	}
	denial := refusal.Denial{
		Op: policy.Connect, Target: fmt.Sprintf("socket(%d, %d, %d)", family, kind, protocol),
		Decision: c.Rules.Decide(policy.Request{Op: policy.Connect}, nil),
	}
	// These errors are a kernel's without the feature, so programs do without it.
	if denial.Probe = family == unix.AF_NETLINK || protocol == unix.IPPROTO_MPTCP; denial.Probe {
		return c.record(denial, unix.EPROTONOSUPPORT)
	}
	return c.record(denial, unix.EACCES)
}

// makeUDPSocket ties an offline run's socket to loopback. Any attempt to send,
// even one that fails, would otherwise leave it receiving on every interface.
func (c *call) makeUDPSocket() error {
	offline := !c.Rules.BeyondLoopback()
	if !offline && c.Duty < Changes {
		return errProceed
	}
	fd, err := c.keep(unix.Socket(c.int(0), c.int(1)|unix.SOCK_CLOEXEC, c.int(2)))
	if err == nil && offline {
		err = tieToLoopback(fd)
	}
	if err == nil && offline && c.Duty >= Changes {
		err = receiveOnlyFromLoopback(fd)
	}
	if err == nil {
		err = c.claimUDP(fd)
	}
	if err != nil {
		return err
	}
	return c.give(fd, c.int(1))
}

func tieToLoopback(fd int) error {
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, loopbackInterface)
}

type socketOption struct{ level, name int }

// routingOptions send a packet by way of other addresses.
var routingOptions = []socketOption{
	{unix.IPPROTO_IP, unix.IP_OPTIONS}, {unix.IPPROTO_IPV6, unix.IPV6_RTHDR}, {unix.IPPROTO_IPV6, unix.IPV6_2292PKTOPTIONS},
}

// interfaceOptions choose an interface, announce a multicast group on one, or steer a socket onto another's port.
var interfaceOptions = []socketOption{
	{unix.SOL_SOCKET, unix.SO_BINDTODEVICE}, {unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX},
	{unix.IPPROTO_IP, unix.IP_UNICAST_IF}, {unix.IPPROTO_IP, unix.IP_LOCAL_PORT_RANGE},
	{unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP}, {unix.IPPROTO_IP, unix.IP_ADD_SOURCE_MEMBERSHIP},
	{unix.IPPROTO_IP, unix.MCAST_JOIN_GROUP}, {unix.IPPROTO_IP, unix.MCAST_JOIN_SOURCE_GROUP},
	{unix.IPPROTO_IPV6, unix.IPV6_UNICAST_IF}, {unix.IPPROTO_IPV6, unix.IPV6_PKTINFO}, {unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP},
	{unix.IPPROTO_IPV6, unix.MCAST_JOIN_GROUP}, {unix.IPPROTO_IPV6, unix.MCAST_JOIN_SOURCE_GROUP},
}

// watchedOptions sends just these to the broker. Other levels reuse their numbers for everyday options.
func watchedOptions() (cases []filterCase) {
	for _, option := range slices.Concat(routingOptions, interfaceOptions) {
		cases = append(cases, when(notify, equals(2, uint32(option.name)), equals(1, uint32(option.level))))
	}
	return append(cases, when(allow))
}

func (c *call) setSocketOption() error {
	switch option := (socketOption{c.int(1), c.int(2)}); {
	case c.int(4) == 0: // clears it
	case slices.Contains(routingOptions, option):
		return c.refuseRouting()
	case slices.Contains(interfaceOptions, option) && !c.Rules.Unrestricted():
		return c.refuseInterface()
	}
	return errProceed
}

func (c *call) refuseRouting() error {
	return c.deny(policy.Syscall, "source routing", policy.SourceRouting, unix.EPERM)
}

func (c *call) refuseInterface() error {
	return c.deny(policy.Connect, "a network interface", policy.InterfaceChoice, unix.EACCES)
}
