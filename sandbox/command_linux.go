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

	"enforce/internal/broker"
	"enforce/internal/host"
	"enforce/internal/refusal"
	"enforce/internal/warden"
	"enforce/policy"
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// prepareCommand works out everything about the command but its guard.
func (r *run) prepareCommand() (command warden.Command, err error) {
	if err = r.compile(); err == nil {
		command, err = r.describeCommand()
	}
	if err == nil {
		err = r.streams.connect(r.spec, r.policy.Limits.Output, r.end)
	}
	command.Files, command.Rlimits = r.streams.files, map[int]unix.Rlimit{}
	if err == nil && r.spec.StandIn {
		err = r.inherit(&command)
	}
	return command, err
}

// describeCommand fills in what to execute, and where.
func (r *run) describeCommand() (command warden.Command, err error) {
	env := r.CommandEnvironment(r.rules, r.origins)
	env["ENFORCE_RUN"] = r.result.Run
	folder, err := unix.Getwd()
	if err != nil || !policy.Within(folder, r.Workspace) {
		folder, command.Dir = r.Workspace, r.Workspace
		if _, inherited := env["PWD"]; inherited {
			env["PWD"] = folder
		}
	}
	command.Args, command.Env = r.spec.Command, env.Entries()
	if command.Path, err = findProgram(command.Args[0], cmp.Or(env["PATH"], r.Env["PATH"], defaultPath), folder); err != nil {
		return command, err
	}
	// The guard does not see this one execve.
	for next, depth := command.Path, 0; next != "" && depth <= broker.MaxInterpreters; depth++ {
		program, _ := r.Links.Resolve(under(folder, next))
		if d := r.rules.Decide(policy.Request{Op: policy.Exec, Path: program}, r.origins); !d.Allowed {
			r.journal.Denied(refusal.Denial{Op: policy.Exec, Target: program, Decision: d})
			return command, r.cannotExecute(unix.EACCES)
		}
		head := programHead(program)
		// A shell runs a text file without a #! line itself.
		if next = broker.Interpreter(head); depth == 0 && next == "" && head != nil && bytes.IndexByte(head, 0) < 0 {
			command.Path, command.Args = "/bin/sh", append([]string{"sh", command.Path}, command.Args[1:]...)
		}
	}
	return command, nil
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

// programHead returns the start of an executable file, or nil.
func programHead(name string) []byte {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return nil
	}
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	head := make([]byte, broker.HeadSize)
	n, _ := unix.Read(fd, head)
	return head[:max(n, 0)]
}

func (r *run) cannotExecute(errno syscall.Errno) error {
	failed := startError{fmt.Errorf("%s: %w", r.spec.Command[0], errno), ExitNotExecutable}
	if errors.Is(errno, fs.ErrNotExist) {
		failed.code = ExitNotFound
	}
	return failed
}
