package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"enforce/internal/standin"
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
	default:
		r.report = openUnvetted(r.spec.Result)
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
	return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o666)
}

// openUnvetted serves a run that failed before its files could be checked. It
// replaces nothing but an earlier result, and otherwise returns nil: the run's own error says enough.
func openUnvetted(name string) *os.File {
	how := unix.OpenHow{Flags: unix.O_RDWR | unix.O_CREAT | unix.O_NONBLOCK | unix.O_CLOEXEC, Mode: 0o666, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &how)
	if err != nil {
		return nil
	}
	const opening = `{"run":`
	start := make([]byte, len(opening))
	if n, err := unix.Pread(fd, start, 0); err != nil || n > 0 && string(start) != opening || unix.Ftruncate(fd, 0) != nil {
		_ = unix.Close(fd)
		return nil
	}
	return os.NewFile(uintptr(fd), name)
}

// Exit ends a program that stood in for its command, the way the command ended.
func (r Result) Exit() {
	if r.Status == Signalled {
		standin.EndLike(r.Signal)
	}
	os.Exit(r.ExitCode)
}
