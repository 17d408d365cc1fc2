package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"enforce/agent"
	"enforce/bpf"
	"enforce/internal/control"
)

// ServiceConfig keeps a service's files in a folder, and makes its policy there if need be.
func ServiceConfig(folder string, entry bpf.Entry) agent.Config {
	if file, err := os.OpenFile(folder+"/system.toml", os.O_CREATE, 0o644); err == nil { // otherwise the service says what is wrong
		_ = file.Close()
	}
	return agent.Config{
		Socket: folder + "/control.sock", Audit: folder + "/central.jsonl", State: folder + "/state", Policy: folder + "/system.toml", Entry: string(entry),
	}
}

// Service is a service's process.
type Service struct {
	control.Hello
	Process *os.Process
	ended   chan error
}

// StartService starts the command, and returns once it answers at the socket.
func StartService(command *exec.Cmd, socket string) (*Service, error) {
	command.Stderr = os.Stderr
	if err := command.Start(); err != nil {
		return nil, err
	}
	s := &Service{Process: command.Process, ended: make(chan error, 1)}
	go func() { s.ended <- command.Wait() }()
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline) && len(s.ended) == 0; time.Sleep(10 * time.Millisecond) {
		if c, err := control.Connect(control.Socket(socket)); err == nil {
			c.Close()
			s.Hello = c.Hello
			return s, nil
		}
	}
	s.Stop(syscall.SIGKILL)
	return nil, errors.New("the service did not start")
}

// Stop returns once the signal has ended the service.
func (s *Service) Stop(sig syscall.Signal) {
	_ = s.Process.Signal(sig) // it may have ended already
	s.ended <- <-s.ended
}

// NeedEntry skips unless a service is attached at one of the entries. feature names them for ENFORCE_TEST_EXPECT.
func NeedEntry(t testing.TB, feature string, hello control.Hello, usable bool) {
	t.Helper()
	if !usable {
		Need(t, feature, fmt.Errorf("the service is attached at %q: %s", hello.Entry, hello.Lacking))
	}
}
