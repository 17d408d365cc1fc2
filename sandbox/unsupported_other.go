//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"iter"
	"os"
	"runtime"

	"enforce/audit"
	"enforce/policy"
)

var errNoGuard = errors.New("enforce has no guard for " + runtime.GOOS + ", and runs nothing without one; use Linux")

// Run refuses, as this system has no guard.
func Run(_ context.Context, spec Spec) (Result, error) { return Refuse(spec, errNoGuard) }

// Refuse ends a run before its start.
func Refuse(_ Spec, reason error) (Result, error) {
	var result Result
	result.fail(reason)
	return result, reason
}

// Exit ends the program with the exit code.
func (r Result) Exit() { os.Exit(r.ExitCode) }

// Rules refuses, as this system has no guard.
func Rules(Spec) (*policy.Rules, error) { return nil, errNoGuard }

// Explain refuses, as this system has no guard.
func Explain(Spec, policy.Op, string) (policy.Decision, string, error) {
	return policy.Decision{}, "", errNoGuard
}

// Why refuses, as this system has no guard.
func Why() (string, error) { return "", errNoGuard }

// Live refuses, as this system has no guard.
func Live() (Overview, error) { return Overview{}, errNoGuard }

// ServiceEvents refuses, as this system has no service.
func ServiceEvents(context.Context, bool, uint64) iter.Seq2[audit.Record, error] {
	return func(yield func(audit.Record, error) bool) { yield(audit.Record{}, ErrNoService) }
}
