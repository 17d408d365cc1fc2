// Package sandbox runs a command inside a file and network boundary that the
// kernel holds, explains each refusal and records it in the audit log.
//
// Describe the run in a [Spec] and call [Run]. The calling program is the run's
// supervisor, and may have any number of runs at once. If it dies, they end.
package sandbox

import (
	"io"

	"enforce/policy"
)

// Spec describes one run. Only Command is required.
type Spec struct {
	// Command is the program and its arguments. A bare name is looked up in PATH.
	Command []string
	// Policy is used as it is. [LoadPolicy] reads the machine's and the user's.
	Policy policy.Policy
	// Workspace defaults to the current folder. The command starts in the
	// current folder if that lies in the workspace, and otherwise at its top.
	Workspace string
	// Env is the caller's environment, before the policy's rules apply. Nil means this process's.
	Env []string
	// User is "USER" or "USER:GROUP", by name or number. It takes root.
	User string
	// Guard is the means of holding the boundary. Empty means [Auto].
	Guard Guard

	// A nil stream is the null device. An [os.File] is handed over as it is,
	// unless the output is limited. Anything else is copied through a pipe.
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	// Audit is the log to append to. Empty means the user's default log.
	Audit string
	// Result is a file that receives the [Result] as JSON, also when the run fails to start.
	Result string
	// Private lists further files that the run must not change, such as its policy.
	Private []string

	// StandIn makes this process behave as the command to whoever started it:
	// it passes on signals and extra descriptors, and stops when the command
	// stops. It suits a program that does nothing but this one run.
	StandIn bool
}

// Guard is a means of holding a boundary.
type Guard string

// The guards.
const (
	// Auto is BPF where the service offers it, and otherwise Broker.
	Auto Guard = "auto"
	// BPF is hooks that decide in the kernel. It needs root or the service.
	BPF Guard = "bpf"
	// Broker is Landlock and seccomp with a supervisor. It needs no root and no namespaces.
	Broker Guard = "broker"
)
