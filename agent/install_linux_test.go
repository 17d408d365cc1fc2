package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestInstallingAndUninstalling(t *testing.T) {
	root := t.TempDir()
	var calls []string
	var failure error
	i := Installation{root + "/libexec/enforce/enforce", root + "/system/enforce.service", root + "/run/state", func(_ context.Context, arguments ...string) error {
		calls = append(calls, strings.Join(arguments, " "))
		if arguments[0] == "restart" {
			return failure
		}
		return nil
	}}
	if err := i.Install(t.Context(), "lsm\nUser=nobody"); err == nil || len(calls) > 0 {
		t.Errorf("an entry that is none: %v, after %q", err, calls)
	}
	failure = errors.New("it failed")
	if err := i.Install(t.Context(), ""); !strings.Contains(fmt.Sprint(err), "journalctl") {
		t.Errorf("a service that does not start: %v", err)
	}
	failure, calls = nil, nil
	err := i.Install(t.Context(), "lsm")
	unit, _ := os.ReadFile(i.Unit)
	program, _ := os.Stat(i.Program)
	if err != nil || !strings.Contains(string(unit), "\nExecStart="+i.Program+" service run --entry lsm\n") || program.Mode() != 0o755 {
		t.Fatalf("%v, %v, unit:\n%s", err, program, unit)
	}
	if err = errors.Join(os.MkdirAll(i.State+"/runs", 0o700), os.WriteFile(root+"/run/control.sock", nil, 0o600), i.Uninstall(t.Context())); err != nil {
		t.Fatal(err)
	}
	want := []string{"daemon-reload", "enable enforce.service", "restart enforce.service", "disable --now enforce.service", "stop enforce-runs.service", "daemon-reload"}
	if !slices.Equal(calls, want) {
		t.Errorf("systemctl was called with %q", calls)
	}
	for _, name := range []string{i.Unit, i.keeper(), root + "/libexec/enforce", i.State, root + "/run/control.sock"} {
		if _, err := os.Stat(name); err == nil {
			t.Errorf("%s is left", name)
		}
	}
	if err = i.Uninstall(t.Context()); !strings.Contains(fmt.Sprint(err), "not installed") {
		t.Errorf("a second time: %v", err)
	}
}
