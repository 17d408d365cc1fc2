package policy

import (
	"iter"
	"net/netip"
	"slices"
	"strings"
)

// Effect is what a Line says of a path.
type Effect uint8

// The effects. Unless noted, one holds for everything beneath the path too.
const (
	Readable       Effect = iota
	Writable              // and readable
	ReadableDevice        // devices may be opened for reading
	WritableDevice
	Reachable   // sockets may be connected to
	Unreachable // whatever is Reachable
	Hidden
	Protected
	Reserved  // Protected, except in an OwnFolder
	GitFolder // Reserved, as far as the git level says
	OwnFolder
	KernelMade
	Devices
	NotDevices
	SensitiveDevice // closed even with full access
	PlainDevice     // this path alone is open to every run
	Pinned          // this path alone stays where it is
	Shared          // this folder takes new entries
	Login           // files of this Name are Protected unless the run made them
	Settings        // no Shared folder takes an entry of this Name
	Public          // anybody may read this Name in /proc/PID
)

// Shape is how a Line picks its paths.
type Shape uint8

// The shapes.
const (
	Whole  Shape = iota // Path itself
	Prefix              // each name in Path's folder that starts with Path's last name
	Named               // Name, at any depth beneath Path; without a Path, anywhere
	Glob                // something beneath Path that takes a glob to describe
)

// Line is one rule in plain terms, for guards that decide without calling [Rules.Decide].
type Line struct {
	Effect     Effect
	Shape      Shape
	Path, Name string
	// AnyCase says that Name, which is then in lower case, matches in any letter case.
	AnyCase bool
}

// Lines describes the file rules. It does not cover git level commit, or a Host that ignores case.
func (r *Rules) Lines() iter.Seq[Line] {
	return func(yield func(Line) bool) {
		for _, line := range r.fixedLines() {
			if !yield(line) {
				return
			}
		}
		for effect, set := range map[Effect]ruleSet{
			Readable: r.readable, Writable: r.writable, Reachable: r.sockets, Unreachable: r.control, Hidden: r.hidden,
			Protected: r.protected, Reserved: r.reserved, GitFolder: r.gitFolders, Pinned: r.pinned,
		} {
			for rule := range set.all() {
				for _, line := range rule.lines(effect, set.ignoreCase) {
					if !yield(line) {
						return
					}
				}
			}
		}
	}
}

func (r *rule) lines(effect Effect, anyCase bool) []Line {
	switch {
	case r.numbered != "":
		var lines []Line
		for _, digit := range "0123456789" {
			lines = append(lines, Line{Effect: effect, Shape: Prefix, Path: r.numbered + string(digit)})
		}
		return lines
	case len(r.glob) == 2 && r.glob[0] == "**" && !strings.ContainsAny(r.glob[1], globCharacters):
		return []Line{{effect, Named, r.anchor, r.glob[1], anyCase}}
	case len(r.glob) > 0:
		return []Line{{Effect: effect, Shape: Glob, Path: r.anchor}}
	case effect == Readable && r.namesDevices():
		return []Line{{Effect: effect, Path: r.anchor}, {Effect: ReadableDevice, Path: r.anchor}}
	case effect == Writable && r.namesDevices():
		return []Line{{Effect: effect, Path: r.anchor}, {Effect: WritableDevice, Path: r.anchor}}
	}
	return []Line{{Effect: effect, Path: r.anchor}}
}

func (r *Rules) fixedLines() (lines []Line) {
	paths := func(effect Effect, shape Shape, list ...string) {
		for _, p := range list {
			if folder, whole := strings.CutSuffix(p, "/"); whole {
				lines = append(lines, Line{Effect: effect, Path: folder})
			} else if p != "" {
				lines = append(lines, Line{Effect: effect, Shape: shape, Path: p})
			}
		}
	}
	names := func(effect Effect, anyCase bool, list ...string) {
		for _, name := range list {
			lines = append(lines, Line{Effect: effect, Shape: Named, Name: name, AnyCase: anyCase})
		}
	}
	paths(OwnFolder, Whole, r.host.Temp, r.host.Cache)
	paths(KernelMade, Whole, "/proc", "/sys")
	paths(Devices, Whole, "/dev")
	paths(NotDevices, Whole, "/dev/shm")
	paths(PlainDevice, Whole, slices.Concat(plainDevices, terminalDevices)...)
	paths(Shared, Whole, r.shared...)
	if r.policy.Mode == FullAccess {
		paths(SensitiveDevice, Prefix, sensitiveDevices...)
	}
	names(Login, true, loginFiles...)
	names(Settings, true, append([]string{".git"}, agentFolders...)...)
	names(Public, false, publicProcessFiles...)
	return lines
}

// IgnoresCase reports whether rules that restrict match in any letter case.
func (r *Rules) IgnoresCase() bool { return r.host.IgnoreCase }

// Range is one network rule in plain terms.
type Range struct {
	Network netip.Prefix
	Port    uint16 // 0 for any
	Allowed bool
}

// Ranges describes the network rules that go by address. The first that covers an address decides.
func (r *Rules) Ranges() (ranges []Range) {
	for i, e := range slices.Concat(r.refused, r.allowed) {
		networks := []netip.Prefix{e.network}
		switch e.name {
		case "":
		case "*":
			networks = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
		case "localhost":
			networks = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
		default:
			continue
		}
		for _, network := range networks {
			ranges = append(ranges, Range{network, e.port, i >= len(r.refused)})
		}
	}
	return ranges
}
