package main

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"enforce/audit"
	"enforce/internal/lab"
	"enforce/internal/proc"
)

// supervised is a script that runs under the enforce command, in a session of its own.
type supervised struct {
	*lab.Lab
	*exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
}

func supervise(l *lab.Lab, script string) supervised {
	command := l.Command("enforce", "run", "--audit", l.Log, "--", "bash", "-c", script)
	command.Env = l.Env("TMPDIR=" + filepath.Dir(l.Home)) // so that what a killed run leaves goes with the lab
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return follow(l, command)
}

// follow starts a command, and connects to its input and output.
func follow(l *lab.Lab, command *exec.Cmd) supervised {
	input, err := command.StdinPipe()
	l.Must(err)
	output, err := command.StdoutPipe()
	command.Stderr = command.Stdout
	l.Must(errors.Join(err, command.Start()))
	return supervised{l, command, input, bufio.NewReader(output)}
}

func (s supervised) line() string {
	line, err := s.output.ReadString('\n')
	s.Must(err)
	return strings.TrimSpace(line)
}

func (s supervised) pid() int {
	pid, err := strconv.Atoi(s.line())
	s.Must(err)
	return pid
}

// rest waits until nothing holds the output open.
func (s supervised) rest() string {
	rest, err := io.ReadAll(s.output)
	s.Must(err)
	_ = s.Wait() // the callers look at the status
	return string(rest)
}

func TestKillingTheSupervisorEndsTheRun(t *testing.T) {
	s := supervise(lab.New(t), `setsid bash -c 'echo $TMPDIR; exec sleep 600' & sleep 600`)
	temp := s.line()
	s.Must(s.Process.Kill())
	s.rest()
	s.Await("$TMPDIR is gone", func() bool { return unix.Access(temp, unix.F_OK) != nil })
	if _, err := audit.Verify(s.Log); err != nil {
		t.Error(err)
	}
}

func TestASurvivorGainsNothing(t *testing.T) {
	l := lab.New(t)
	before := l.Guarded()
	s := supervise(l, `echo $PPID; exec 3<&0; (echo ready; read <&3
		read key < ~/.ssh/key; echo "$key"; echo x > .git/config; echo x > ~/documents/thesis; echo x > new
		chmod 777 ~/documents/thesis; rm ~/documents/thesis; echo tried) & wait`)
	warden := s.pid()
	s.line()
	s.Must(errors.Join(unix.Kill(warden, unix.SIGSTOP), s.Process.Kill(), unix.Kill(warden, unix.SIGKILL)))
	s.Must(unix.Waitid(unix.P_PID, s.Process.Pid, nil, unix.WEXITED|unix.WNOWAIT, nil))
	s.Must(s.input.Close())
	output := s.rest()
	if _, err := os.Stat(l.Workspace + "/new"); !strings.HasSuffix(output, "tried\n") || strings.Contains(output, lab.Secret) || err == nil {
		t.Errorf("output %q; creating in the workspace: %v", output, err)
	}
	if after := l.Guarded(); !maps.Equal(before, after) {
		t.Errorf("guarded files changed from\n%v\nto\n%v", before, after)
	}
}

func TestASignalArrivesOnce(t *testing.T) {
	for name, sign := range map[string]int{"sent to enforce": 1, "sent to its group": -1} {
		t.Run(name, func(t *testing.T) {
			// Real-time signals queue, so a second copy could not merge with the first.
			s := supervise(lab.New(t), `trap 'echo got' 40; trap 'exit 9' 41; echo ready; while :; do read -t 0.05; done`)
			s.line()
			s.Must(unix.Kill(sign*s.Process.Pid, 40))
			first := s.line()
			s.Must(unix.Kill(s.Process.Pid, 41))
			if rest := s.rest(); first != "got" || rest != "" || s.ProcessState.ExitCode() != 9 {
				t.Errorf("%q, then %q; %v", first, rest, s.ProcessState)
			}
		})
	}
}

// A signal during a brokered call must not make it happen twice, or fail.
func TestAParallelGoBuildUnderConstantSignals(t *testing.T) {
	lab.NeedTools(t, "go")
	l := lab.New(t)
	l.Write(map[string]string{
		"project/go.mod": "module m\n",
		"project/m.go":   `package main; import "strconv"; func main() { println(strconv.Quote("built")) }`,
	})
	s := supervise(l, `echo $PPID; go build -p 4 -buildvcs=false -o m . && ./m`)
	warden, done, sent := proc.PID(s.pid()), make(chan struct{}), make(chan int)
	go func() {
		for count := 0; ; {
			select {
			case <-done:
				sent <- count
				return
			case <-time.After(time.Millisecond):
			}
			_ = s.Process.Signal(unix.SIGURG) // a process that has just ended needs none
			for pid := range warden.Descendants() {
				for _, thread := range pid.Threads() {
					_ = unix.Tgkill(int(pid), int(thread), unix.SIGURG)
					count++
				}
			}
		}
	}()
	output := s.rest()
	close(done)
	if count := <-sent; output != "\"built\"\n" || count < 100 {
		t.Errorf("after %d signals: %q", count, output)
	}
}
