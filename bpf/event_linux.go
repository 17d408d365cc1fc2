package bpf

import (
	"encoding/binary"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"enforce/internal/refusal"
	"enforce/policy"
)

// Event is a refusal, or a new entry of a shared folder.
type Event struct {
	Run  Ticket
	head hooksEvent

	target, exe, arguments string
}

var operations = [...]policy.Op{
	hooksOpOP_READ: policy.Read, hooksOpOP_EXEC: policy.Exec, hooksOpOP_WRITE: policy.Write, hooksOpOP_CREATE: policy.Create,
	hooksOpOP_DELETE: policy.Delete, hooksOpOP_RENAME: policy.Rename, hooksOpOP_TRUNCATE: policy.Truncate, hooksOpOP_LINK: policy.Link,
	hooksOpOP_METADATA: policy.Metadata, hooksOpOP_CONNECT: policy.Connect, hooksOpOP_LISTEN: policy.Listen,
	hooksOpOP_SIGNAL: policy.Signal, hooksOpOP_SYSCALL: policy.Syscall,
}

func decode(sample []byte) (e Event, ok bool) {
	size := copy(unsafe.Slice((*byte)(unsafe.Pointer(&e.head)), unsafe.Sizeof(e.head)), sample)
	text, target, exe := string(sample[size:]), int(e.head.TargetLength), int(e.head.ExeLength)
	if size < int(unsafe.Sizeof(e.head)) || len(text) < target+exe || int(e.head.Op) >= len(operations) {
		return e, false
	}
	e.Run, e.target, e.exe, e.arguments = Ticket(e.head.Run), text[:target], text[target:target+exe], text[target+exe:]
	return e, true
}

// Time returns when it happened.
func (e Event) Time() time.Time { return time.Now().Add(-time.Duration(sinceBoot() - e.head.Time)) }

// Made returns the new entry, or "" if the event is a refusal.
func (e Event) Made() string {
	if hooksCause(e.head.Cause) != hooksCauseCAUSE_MADE {
		return ""
	}
	return forwards(e.target)
}

// forwards turns "c/b/a/" into "/a/b/c".
func forwards(backwards string) string {
	names := strings.Split(backwards, "/")
	slices.Reverse(names)
	return path.Clean("/" + strings.Join(names, "/"))
}

// Denial explains a refusal, by asking the rules what the kernel asked its table.
func (e Event) Denial(rules *policy.Rules) refusal.Denial {
	q := policy.Request{Op: operations[e.head.Op], Kind: policy.Kind(e.head.Kind), Transient: e.head.Transient}
	d := refusal.Denial{Op: q.Op, PID: int(e.head.Pid), Exe: forwards(e.exe), Probe: e.head.Probe}
	if e.arguments != "" {
		d.Argv = strings.Split(e.arguments, "\x00")
	}
	switch hooksTarget(e.head.Target) {
	case hooksTargetTARGET_PATH:
		q.Path = forwards(e.target)
		d.Target = q.Path
	case hooksTargetTARGET_CUT_PATH:
		d.Target = "…" + forwards(e.target)
	case hooksTargetTARGET_ABSTRACT:
		q.Path = "@" + e.target
		d.Target = q.Path
	case hooksTargetTARGET_ADDRESS:
		address, _ := binary.Append(nil, binary.NativeEndian, e.head.Address) // numbers always encode
		q.Address = netip.AddrPortFrom(netip.AddrFrom16([16]byte(address)).Unmap(), uint16(e.head.Number))
		d.Target = q.Address.String()
	case hooksTargetTARGET_PROCESS:
		d.Target = "/proc/" + strconv.Itoa(int(e.head.Number))
	default:
		d.Target = "a socket"
	}
	e.explain(&d, q, rules)
	return d
}

func (e Event) explain(d *refusal.Denial, q policy.Request, rules *policy.Rules) {
	facts := seen(e.head.Origin)
	switch hooksCause(e.head.Cause) {
	case hooksCauseCAUSE_NO_PATH:
		d.Decision = policy.Decision{Rule: "bpf: no path to judge", Advice: "keep folders less than 4000 deep, and beneath the root folder"}
	case hooksCauseCAUSE_MISPLACED:
		d.Decision = policy.MisplacedKernelFile
	case hooksCauseCAUSE_SETUID:
		d.Decision = policy.SetUserID
	case hooksCauseCAUSE_MOUNT:
		d.Target, d.Decision = "mount", rules.Decide(q, facts)
	case hooksCauseCAUSE_TRACE:
		d.Decision = rules.Decide(policy.Request{Op: policy.Signal}, facts)
	case hooksCauseCAUSE_ROUTING:
		d.Op, d.Target, d.Decision = policy.Syscall, "source routing", policy.SourceRouting
	case hooksCauseCAUSE_INTERFACE:
		d.Target, d.Decision = "a network interface", policy.InterfaceChoice
	case hooksCauseCAUSE_BROKERED:
		d.Decision = policy.Decision{Rule: "bpf: only the broker does this for the run", Advice: "make the call again"}
	case hooksCauseCAUSE_SYMLINK:
		d.Decision = rules.Through(q.Path, q.Op, facts)
	default:
		if hooksTarget(e.head.Target) == hooksTargetTARGET_CUT_PATH {
			d.Decision = policy.Decision{Rule: "bpf: a rule refuses a path of over 4096 bytes", Advice: "use a shorter path to see which"}
			return
		}
		d.Decision = rules.Decide(q, facts)
	}
	switch {
	case !d.Decision.Allowed:
	case hooksCause(e.head.Cause) == hooksCauseCAUSE_LANDLOCK:
		d.Decision = policy.Decision{Rule: "broker: the kernel's rules for this run do not reach the file", Advice: "open it by its full path, or start the run again"}
	default: // it was moved meanwhile, or the rules have been replaced
		d.Decision = policy.Decision{Rule: "bpf: refused under the rules and path of that moment", Advice: "try again"}
	}
}

// seen answers with the origin that the hook found for the one file that it asked about.
type seen policy.Origin

func (s seen) Origin(string) policy.Origin   { return policy.Origin(s) }
func (seen) Packed(string, policy.Kind) bool { return false }
