package sandbox

import (
	"errors"

	"enforce/policy"
)

// Status is how a run ended.
type Status string

// The statuses.
const (
	Exited    Status = "exit"
	Signalled Status = "signal"
	Limited   Status = "limit"
	Cancelled Status = "cancelled"
	Failed    Status = "error"
)

// The exit codes that do not come from the command.
const (
	ExitLimit         = 124
	ExitFailed        = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
	exitSignalBase    = 128
	exitCancelled     = exitSignalBase + 9 // as if killed
)

// Holder is what keeps a limit.
type Holder string

// The holders.
const (
	ByCgroup     Holder = "cgroup"
	BySupervisor Holder = "supervisor"
)

// Result is what became of a run.
type Result struct {
	// Run is the run's id in the audit log.
	Run    string `json:"run"`
	Guard  Guard  `json:"guard"`
	Status Status `json:"status"`
	// ExitCode is what enforce run exits with.
	ExitCode int `json:"exit_code"`
	// Signal ended the command, or is 0.
	Signal int `json:"signal"`
	// Limit ended the run, or is empty.
	Limit  policy.Limit `json:"limit"`
	CPUms  int64        `json:"cpu_ms"`
	Wallms int64        `json:"wall_ms"`
	// MemoryBytes is the peak. It covers the whole tree if the run has a Result
	// file or a limit on CPU, memory or processes, and otherwise its largest process.
	MemoryBytes int64 `json:"memory_bytes"`
	// Denials counts the refused operations, routine ones included.
	Denials int `json:"denials"`
	// HeldBy says what kept each limit that was set.
	HeldBy map[policy.Limit]Holder `json:"held_by,omitempty"`
	// Error says why the run failed, if it did.
	Error string `json:"error,omitempty"`
	// Summary explains the denials and the limit to a person, a line each. A clean run has none.
	Summary string `json:"-"`
}

// startError is a command that could not be started, with the code that a shell gives it.
type startError struct {
	error
	code int
}

func (e startError) Unwrap() error { return e.error }

func (r *Result) fail(err error) {
	r.Status, r.ExitCode, r.Error = Failed, ExitFailed, err.Error()
	if failed, ok := errors.AsType[startError](err); ok {
		r.ExitCode = failed.code
	}
}
