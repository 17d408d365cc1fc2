package main

import (
	"errors"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"enforce/internal/lab"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"enforce": main, "in-container": inContainer})
}

// TestTranscripts runs the scripts in testdata. Each has $WORK as its home folder, and starts in $WORK/project.
func TestTranscripts(t *testing.T) {
	lab.NeedBroker(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("ENFORCE_SOCKET", env.WorkDir+"/control.sock")
			env.Cd = env.WorkDir + "/project"
			return exec.Command("mkdir", "-p", env.Cd).Run()
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}

// exits runs a command, and needs it to end with the status in its first argument.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	if failed, ok := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...)); ok {
		status = failed.ExitCode()
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}
