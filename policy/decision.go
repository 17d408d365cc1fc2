package policy

import (
	"cmp"
	"net/netip"

	"enforce/internal/text"
)

// Op is something that a run tries to do.
type Op string

// The operations that a policy judges.
const (
	Read     Op = "read"
	Exec     Op = "exec"
	Write    Op = "write"
	Create   Op = "create"
	Delete   Op = "delete"
	Rename   Op = "rename" // of the old name; the new one is a Create or a Write
	Truncate Op = "truncate"
	Link     Op = "link" // of the existing name; the new one is a Create
	Metadata Op = "metadata"
	Connect  Op = "connect"
	Listen   Op = "listen"
	Signal   Op = "signal"
	Syscall  Op = "syscall"
)

// Ops lists every Op.
var Ops = []Op{Read, Exec, Write, Create, Delete, Rename, Truncate, Link, Metadata, Connect, Listen, Signal, Syscall}

// Kind is the type of a file.
type Kind uint8

// The kinds. Sockets and named pipes are Special.
const (
	File Kind = iota
	Folder
	Symlink
	Special
	CharDevice
	BlockDevice
)

// Request is one operation on one target.
type Request struct {
	Op Op
	// Path is absolute, with no symlink in it. An abstract unix socket is "@name".
	Path string
	// Kind is what the path is, or what a Create would make it.
	Kind Kind
	// Transient says that the name is one of several that the program will use in its folder, as for a temporary file.
	Transient bool
	// Address is the target of a Connect or Listen that has no Path.
	Address netip.AddrPort
	// Own says that the socket or process aimed at belongs to the run.
	Own bool
}

func (q Request) makesSymlink() bool { return q.Kind == Symlink && (q.Op == Create || q.Op == Write) }

// Origin is where a file came from.
type Origin uint8

// The origins.
const (
	Absent        Origin = iota
	Foreign              // made by somebody else
	FromWorkspace        // made by some run of this workspace
	FromRun              // made by this run
)

// Facts answers the few questions that a path alone cannot. They are asked only when needed.
type Facts interface {
	// Origin also answers for terminals and for /proc/PID.
	Origin(path string) Origin
	// Packed reports whether packed-refs holds the ref, or one that it would
	// collide with as a folder or as a file.
	Packed(ref string, kind Kind) bool
}

// Decision is the answer to a Request.
type Decision struct {
	Allowed bool
	// Rule names what decided.
	Rule string
	// Flag would allow the operation when given its target. It is empty if none would.
	Flag string
	// Needs is what to give the flag, where the target alone would not do.
	Needs Pattern
	// Advice is a safe alternative.
	Advice string
	// Remember is the Origin that a file made under this decision must have from now on.
	Remember Origin
}

// Hint says what to do about a denial of target.
func (d Decision) Hint(target string) string {
	if d.Flag == "" {
		return d.Advice
	}
	if d.Flag != netFlag {
		target = string(cmp.Or(d.Needs, Literal(target)))
	}
	hint := "allow it with " + d.Flag + " " + text.Shell(target)
	if d.Advice != "" {
		hint = d.Advice + ", or " + hint
	}
	return hint
}

func allow(rule string) Decision { return Decision{Allowed: true, Rule: rule} }

func deny(rule, advice string) Decision { return Decision{Rule: rule, Advice: advice} }

func (d Decision) withFlag(flag string) Decision {
	d.Flag = flag
	return d
}

func (d Decision) remembering(origin Origin) Decision {
	d.Remember = origin
	return d
}
