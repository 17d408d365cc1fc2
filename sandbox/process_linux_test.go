package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"enforce/internal/lab"
	"enforce/policy"
)

func onNumber(name string, act func(int) error) func(string) []string {
	return action(name, func(digits string) error {
		number, err := strconv.Atoi(digits)
		runtime.LockOSThread()
		return errors.Join(err, act(number))
	})
}

func onProcess(text string) func(string) []string {
	return func(pid string) []string { return shell(fmt.Sprintf(text, pid)) }
}

var processRefusals = []struct {
	name    string
	op      policy.Op
	command func(pid string) []string
}{
	{"kill", policy.Signal, onProcess("kill -9 %s")},
	{"kill its group", policy.Signal, onProcess("kill -9 -- -%s")},
	{"tgkill", policy.Signal, onNumber("tgkill", func(pid int) error { return unix.Tgkill(pid, pid, unix.SIGKILL) })},
	{"pidfd", policy.Signal, onNumber("pidfd", func(pid int) error {
		fd, err := unix.PidfdOpen(pid, 0)
		return errors.Join(err, unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0))
	})},
	{"aim SIGIO", policy.Signal, onNumber("setown", func(pid int) error {
		_, err := unix.FcntlInt(1, unix.F_SETOWN, pid)
		return err
	})},
	{"set its limits", policy.Syscall, onNumber("prlimit", func(pid int) error { return unix.Prlimit(pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil) })},
	{"renice", policy.Syscall, onNumber("renice", func(pid int) error { return unix.Setpriority(unix.PRIO_PROCESS, pid, 19) })},
	{"read its environment", policy.Read, onProcess("cat /proc/%s/environ")},
	{"enter its folder", policy.Read, onProcess("cat /proc/%s/cwd/main.txt")},
}

func TestOutsideProcessesAreOutOfReach(t *testing.T) {
	inEverySetting(t, func(t *testing.T, newBench func(*testing.T) *bench) {
		for _, test := range processRefusals {
			t.Run(test.name, func(t *testing.T) {
				b := newBench(t)
				other := b.Command("sleep", "600")
				other.Env, other.SysProcAttr = b.Env("TOKEN="+lab.Secret), &syscall.SysProcAttr{Setpgid: true}
				if uid, err := strconv.Atoi(b.base.User); err == nil { // so that only the guard can be what refuses
					other.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}
				}
				b.Must(other.Start())
				t.Cleanup(func() { _ = other.Wait() }) // the test's context kills it
				command := test.command(strconv.Itoa(other.Process.Pid))
				b.refusedOnly(command, defaults, test.op)
				var ended unix.Siginfo
				if b.Must(unix.Waitid(unix.P_PID, other.Process.Pid, &ended, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)); ended.Signo != 0 {
					t.Fatal("the outside process was killed")
				}
				unguarded := b.Command(command...)
				unguarded.SysProcAttr = &syscall.SysProcAttr{Credential: other.SysProcAttr.Credential}
				b.Must(unguarded.Run())
			})
		}
	})
}

var traceParent = action("trace parent", func(string) error { return unix.PtraceSeize(os.Getppid()) })

// The warden shares the supervisor's memory, so reaching it would be reaching the supervisor.
func TestTheWardenIsOutOfReach(t *testing.T) {
	inEverySetting(t, func(t *testing.T, newBench func(*testing.T) *bench) {
		b := newBench(t)
		if entry.Decides() && b.base.User != "" {
			t.Skip("the warden is then root's, and plain permissions refuse before a hook is asked")
		}
		b.refusedOnly(shell("kill -CONT $PPID"), defaults, policy.Signal)
		b.refusedOnly(traceParent(""), defaults, policy.Syscall)
		b.refusedOnly(shell(": <> /proc/$PPID/mem"), defaults, policy.Write)
		b.refusedOnly(shell(fmt.Sprintf("ls /proc/%d/fd", os.Getpid())), defaults, policy.Read)
	})
}

var (
	attachMemory = onNumber("attach memory", func(id int) error {
		_, err := unix.SysvShmAttach(id, 0, 0)
		return err
	})
	typeIntoTerminal = action("type", func(string) error { return unix.IoctlSetPointerInt(0, unix.TIOCSTI, 'x') })
	readKeyring      = action("keyring", func(string) error {
		_, err := unix.KeyctlGetKeyringID(unix.KEY_SPEC_THREAD_KEYRING, true)
		return err
	})
	newNamespace = action("namespace", func(string) error {
		_, err := syscall.ForkExec("/bin/true", nil, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}})
		return err
	})
	// otherDoors calls what could do a brokered operation unseen, and prints the errors.
	otherDoors = action("other doors", func(string) error {
		const setxattrat, listener = 463, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
		for _, number := range []uintptr{unix.SYS_OPENAT2, unix.SYS_IO_URING_SETUP, unix.SYS_CLONE3, setxattrat, unix.SYS_SECCOMP} {
			_, _, errno := unix.Syscall(number, unix.SECCOMP_SET_MODE_FILTER, listener, 0)
			fmt.Print(unix.ErrnoName(errno), " ")
		}
		return nil
	})
)

func TestSharedKernelObjects(t *testing.T) {
	b := newBench(t)
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, 0o600)
	b.Must(err)
	t.Cleanup(func() { _, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil) })
	b.refused(attachMemory(strconv.Itoa(id)), defaults, policy.Syscall)

	master, terminal, err := pty.Open()
	b.Must(err)
	t.Cleanup(func() { b.Must(errors.Join(master.Close(), terminal.Close())) })
	b.refused(shell(": < "+terminal.Name()), defaults, policy.Read)
	b.base.Stdin = terminal
	b.works(shell(": < "+terminal.Name()), defaults, "")

	// Many machines refuse these to everyone, so only the recorded denial shows that the guard did.
	for _, command := range [][]string{typeIntoTerminal(""), readKeyring(""), newNamespace("")} {
		b.refusedOnly(command, defaults, policy.Syscall)
	}
	b.works(otherDoors(""), defaults, "ENOSYS ENOSYS ENOSYS ENOSYS EBUSY")
}
