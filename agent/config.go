// Package agent is the root service. With it, any user's run is held by hooks in
// the kernel, gets cgroups for its limits, and is recorded in one log that no run can touch.
package agent

import (
	"cmp"

	"enforce/internal/host"
)

// Config says where a service keeps its files. Each empty field has a default.
type Config struct {
	// Socket is where callers find it.
	Socket string
	// Audit is the log of every run.
	Audit string
	// State is a folder for what a restart needs to know.
	State string
	// Policy is the file whose deny and protect rules every run gets.
	Policy string
	// Entry forces where the kernel's programs are attached: fmod_ret, lsm, reports or none.
	Entry string
}

func (c Config) withDefaults() Config {
	return Config{
		cmp.Or(c.Socket, host.ServiceSocket), cmp.Or(c.Audit, host.ServiceLog), cmp.Or(c.State, host.ServiceState),
		cmp.Or(c.Policy, host.SystemPolicy), cmp.Or(c.Entry, "auto"),
	}
}
