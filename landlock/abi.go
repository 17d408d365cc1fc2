package landlock

import (
	"fmt"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
)

// ABI is a version of the kernel's Landlock interface.
type ABI int

// OldestABI is the first version that enforce works on.
const OldestABI ABI = 2

// additions lists what each version lets a ruleset refuse. The broker judges
// all of it on every version; the ruleset is the kernel's backstop.
var additions = []struct {
	since ABI
	ll.RulesetAttr
}{
	{2, ll.RulesetAttr{HandledAccessFS: ll.AccessFSRefer<<1 - 1}},
	{3, ll.RulesetAttr{HandledAccessFS: ll.AccessFSTruncate}},
	{4, ll.RulesetAttr{HandledAccessNet: ll.AccessNetBindTCP | ll.AccessNetConnectTCP}},
	{6, ll.RulesetAttr{Scoped: ll.ScopeAbstractUnixSocket | ll.ScopeSignal}},
	{9, ll.RulesetAttr{HandledAccessFS: ll.AccessFSResolveUnix}},
	{10, ll.RulesetAttr{HandledAccessNet: ll.AccessNetBindUDP | ll.AccessNetConnectSendUDP}},
}

// Probe returns the running kernel's version, or an error that says how to get a usable one.
func Probe() (ABI, error) {
	version, err := ll.LandlockGetABIVersion()
	if err != nil {
		return 0, fmt.Errorf("the kernel offers no Landlock (%w); use Linux 5.19 or later with landlock in its lsm= "+
			"boot parameter, and let a container make the landlock system calls", err)
	}
	if ABI(version) < OldestABI {
		return 0, fmt.Errorf("the kernel's Landlock ABI is %d and enforce needs %d; use Linux 5.19 or later", version, OldestABI)
	}
	return ABI(version), nil
}

func (a ABI) handled() (all ll.RulesetAttr) {
	for _, added := range additions {
		if added.since <= a {
			all.HandledAccessFS |= added.HandledAccessFS
			all.HandledAccessNet |= added.HandledAccessNet
			all.Scoped |= added.Scoped
		}
	}
	return all
}
