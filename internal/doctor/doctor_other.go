//go:build !linux

package doctor

import (
	"context"
	"errors"
	"runtime"

	"enforce/sandbox"
)

// Examine reports that this system has no guard.
func Examine(context.Context, []string, sandbox.Guard) (Report, error) {
	return Report{Guard: "none", Kernel: runtime.GOOS, Checks: []Check{
		{Name: "any boundary", Evidence: "enforce has no guard for " + runtime.GOOS, Fix: "use Linux"},
	}}, nil
}

// Probe has nothing to try on this system.
func Probe(string, string) error { return errors.ErrUnsupported }
