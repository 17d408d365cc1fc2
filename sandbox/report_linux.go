package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"enforce/internal/standin"
	"enforce/policy"
)

// reported does the run, and writes its Result file whatever became of it.
func (r *run) reported(do func() error) (Result, error) {
	err := checkOutside()
	if err == nil {
		r.boundary, err = survey(r.spec, r.result.Run)
	}
	var unwritable error
	switch {
	case r.spec.Result == "":
	case err == nil:
		r.report, unwritable = openResult(r.resultFile)
	case !errors.Is(err, policy.ErrUntrusted) && !errors.Is(err, errResultTaken):
		r.report, _ = openResult(r.spec.Result) // err says enough
	}
	if err == nil && unwritable == nil {
		err = do()
	}
	if err != nil {
		r.result.fail(err)
	}
	if r.report != nil {
		unwritable = errors.Join(json.NewEncoder(r.report).Encode(r.result), r.report.Close())
	}
	if unwritable != nil {
		err = errors.Join(err, fmt.Errorf("the result cannot be written: %w; choose another file with --result", unwritable))
		r.result.fail(err)
	}
	return r.result, err
}

// openResult follows no symlink at the end: with full access, a run can put one anywhere.
func openResult(name string) (*os.File, error) {
	if isDescriptor(name) {
		return os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	}
	return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o666)
}

// Exit ends a program that stood in for its command, the way the command ended.
func (r Result) Exit() {
	if r.Status == Signalled {
		standin.EndLike(r.Signal)
	}
	os.Exit(r.ExitCode)
}
