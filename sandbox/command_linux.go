package sandbox

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"enforce/internal/host"
	"enforce/internal/refusal"
	"enforce/internal/warden"
	"enforce/policy"
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// describeCommand fills in what to execute, where, and as whom.
func (r *run) describeCommand() (setup warden.Setup, err error) {
	env := r.CommandEnvironment(r.rules, r.origins)
	env["ENFORCE_RUN"] = r.result.Run
	folder, err := unix.Getwd()
	if err != nil || !policy.Within(folder, r.Workspace) {
		folder, setup.Dir = r.Workspace, r.Workspace
		if _, inherited := env["PWD"]; inherited {
			env["PWD"] = folder
		}
	}
	setup.Args, setup.Env, setup.User = r.spec.Command, env.Entries(), credential(r.Account)
	if setup.Path, err = findProgram(setup.Args[0], cmp.Or(env["PATH"], r.Env["PATH"], defaultPath), folder); err != nil {
		return setup, err
	}
	// The guard does not see this one execve.
	program, _ := r.Links.Resolve(under(folder, setup.Path))
	if d := r.rules.Decide(policy.Request{Op: policy.Exec, Path: program}, r.origins); !d.Allowed {
		r.journal.Denied(refusal.Denial{Op: policy.Exec, Target: program, Decision: d})
		return setup, r.cannotExecute(unix.EACCES)
	}
	return setup, nil
}

func under(folder, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return folder + "/" + name
}

func credential(account host.Account) *syscall.Credential {
	if !account.Switched {
		return nil
	}
	user := &syscall.Credential{Uid: uint32(account.UID), Gid: uint32(account.GID)}
	for _, group := range account.Groups {
		user.Groups = append(user.Groups, uint32(group))
	}
	return user
}

// findProgram searches as a shell does, for a command that starts in folder.
func findProgram(name, searchPath, folder string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	found := ""
	for entry := range strings.SplitSeq(searchPath, ":") {
		candidate := cmp.Or(entry, ".") + "/" + name
		info, err := os.Stat(under(folder, candidate))
		if err != nil || info.IsDir() {
			continue
		}
		if info.Mode()&0o111 != 0 {
			return candidate, nil
		}
		found = cmp.Or(found, candidate)
	}
	if found == "" {
		return "", startError{fmt.Errorf("%s: command not found", name), ExitNotFound}
	}
	return found, nil
}

// launch starts the command, through sh if it is a script without a #! line.
func (r *run) launch(setup warden.Setup) (*warden.Warden, error) {
	w, err := warden.Start(setup)
	if errors.Is(err, unix.ENOEXEC) && isText(under(cmp.Or(setup.Dir, "."), setup.Path)) {
		setup.Path, setup.Args = "/bin/sh", append([]string{"sh", setup.Path}, setup.Args[1:]...)
		w, err = warden.Start(setup)
	}
	if failed, ok := errors.AsType[warden.ExecError](err); ok {
		return nil, r.cannotExecute(failed.Errno)
	}
	return w, err
}

func isText(name string) bool {
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, 80)
	n, _ := file.Read(start)
	return bytes.IndexByte(start[:n], 0) < 0
}

func (r *run) cannotExecute(errno syscall.Errno) error {
	failed := startError{fmt.Errorf("%s: %w", r.spec.Command[0], errno), ExitNotExecutable}
	if errors.Is(errno, fs.ErrNotExist) {
		failed.code = ExitNotFound
	}
	return failed
}
