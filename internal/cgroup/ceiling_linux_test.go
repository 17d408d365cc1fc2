package cgroup

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"
)

func TestTheTightestCeilingsOnTheWayOutAreFound(t *testing.T) {
	root := t.TempDir()
	write := func(name, value string) {
		name = filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(value+"\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	for name, value := range map[string]string{
		"pids.max": "5", "cpu.max": "1000 100000", // these hold in the new place too
		"user/pids.max": "40", "user/memory.max": "max", "user/cpu.max": "max 100000",
		"user/session/pids.max": "90", "user/session/memory.swap.max": "0",
	} {
		write(name, value)
	}
	home := place{root + "/service", true}
	administrators, users, ok := home.ceilingsOver(root + "/user/session")
	if maps.Copy(administrators, users); !ok || !maps.Equal(administrators, ceilings{"pids.max": 40, "memory.swap.max": 0}) {
		t.Errorf("%v, %v", administrators, ok)
	}
	write("user/cpu.max", "50000 100000")
	if _, _, ok = home.ceilingsOver(root + "/user/session"); ok {
		t.Error("a ceiling on CPU would be left behind")
	}
}
