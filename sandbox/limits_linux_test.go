package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"enforce/audit"
	"enforce/internal/cgroup"
	"enforce/internal/lab"
	"enforce/policy"
)

const megabyte = 1 << 20

func fill(memory []byte) {
	for i := 0; i < len(memory); i += 4096 {
		memory[i] = 1
	}
}

var (
	holdMemory = onNumber("hold", func(megabytes int) error {
		fill(make([]byte, megabytes*megabyte))
		time.Sleep(lab.Patience)
		return nil
	})
	holdMemoryFile = onNumber("holdFile", func(megabytes int) error {
		fd, err := unix.MemfdCreate("hidden", 0)
		for chunk := make([]byte, megabyte); megabytes > 0 && err == nil; megabytes-- {
			_, err = unix.Write(fd, chunk)
		}
		time.Sleep(lab.Patience)
		return err
	})
	// useNoMemory reserves much, and writes and maps a file larger than the limit.
	useNoMemory = action("use none", func(string) error {
		_, err := unix.Mmap(-1, 0, 1<<30, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		file, failed := os.Create("large")
		for i, chunk := 0, make([]byte, megabyte); i < 128 && failed == nil; i++ {
			_, failed = file.Write(chunk)
		}
		mapped, unmapped := unix.Mmap(int(file.Fd()), 0, 128*megabyte, unix.PROT_READ, unix.MAP_SHARED)
		fmt.Print(bytes.IndexByte(mapped, 1))
		time.Sleep(100 * time.Millisecond)
		return errors.Join(err, failed, unmapped)
	})
)

// withEachHolder runs a test where the kernel keeps the limits, and where the supervisor does.
func withEachHolder(t *testing.T, test func(t *testing.T, holder Holder)) {
	usual := newCgroup
	withoutOwn := func(t *testing.T) {
		newCgroup = func(name string, _ policy.Limits) *cgroup.Group { return usual(name, policy.Limits{}) }
		t.Cleanup(func() { newCgroup = usual })
	}
	t.Run("cgroup", func(t *testing.T) {
		if entry != "" { // as for a user who must borrow one
			withoutOwn(t)
		}
		result, _ := newBench(t).run(shell(":"), policy.Policy{Limits: policy.Limits{Memory: 64 * megabyte, Pids: 64}})
		if result.HeldBy[policy.MemoryLimit] != ByCgroup || result.HeldBy[policy.PidsLimit] != ByCgroup {
			lab.Need(t, "cgroup", errors.New("this user cannot make cgroups with the memory and pids controllers"))
		}
		test(t, ByCgroup)
	})
	t.Run("supervisor", func(t *testing.T) {
		if entry != "" {
			t.Skip("the service gives every run a cgroup")
		}
		withoutOwn(t)
		test(t, BySupervisor)
	})
}

func TestLimitsEndTheRun(t *testing.T) {
	const spin = "while ((SECONDS < 100)); do :; done"
	words := func(command []string) string { return strings.Join(command, " ") }
	cpu, memory := policy.Limits{CPU: policy.Duration(300 * time.Millisecond)}, policy.Limits{Memory: 96 * megabyte}
	withEachHolder(t, func(t *testing.T, holder Holder) {
		for name, test := range map[string]struct {
			limits policy.Limits
			script string
			want   policy.Limit
		}{
			"CPU of children":         {cpu, "(" + spin + ") & (" + spin + ") & wait", policy.CPULimit},
			"CPU of orphans":          {cpu, "( (" + spin + ") & ); sleep 100", policy.CPULimit},
			"CPU of short processes":  {cpu, "while ((SECONDS < 100)); do /bin/true; done", policy.CPULimit},
			"memory of the tree":      {memory, "for i in 1 2 3 4; do " + words(holdMemory("48")) + " & done; wait", policy.MemoryLimit},
			"memory in a hidden file": {memory, words(holdMemoryFile("192")), policy.MemoryLimit},
			"memory in /dev/shm":      {memory, "d=$(mktemp -d -p /dev/shm); echo $d; head -c 192M /dev/zero > $d/f; sleep 100", policy.MemoryLimit},
			"processes":               {policy.Limits{Pids: 10}, "for i in $(seq 30); do sleep 100 & done; wait", policy.PidsLimit},
			"threads":                 {policy.Limits{Pids: 2}, "exec " + words(holdMemory("1")), policy.PidsLimit},
		} {
			t.Run(name, func(t *testing.T) {
				b := newBench(t)
				result, output := b.run(shell(test.script), policy.Policy{Limits: test.limits})
				if made, _, _ := strings.Cut(output, "\n"); strings.HasPrefix(made, "/dev/shm/tmp.") {
					b.Must(os.RemoveAll(made))
				}
				if result.Status != Limited || result.Limit != test.want || result.ExitCode != ExitLimit || result.HeldBy[test.want] != holder {
					t.Errorf("%+v", result)
				}
				if test.want == policy.CPULimit && result.CPUms < 300 || len(b.Events(audit.Filter{Op: audit.Limit})) != 1 {
					t.Errorf("%+v, with the events %v", result, b.Events(audit.Filter{}))
				}
				if left, _ := filepath.Glob("/sys/fs/cgroup/*/enforce-" + result.Run); len(left) > 0 || strings.Contains(result.Summary, "left behind") {
					t.Errorf("left behind: %v %s", left, result.Summary)
				}
			})
		}
	})
}

func TestAddressSpaceAndFileCacheAreNotMemory(t *testing.T) {
	var system unix.Statfs_t
	if unix.Statfs(lab.Root, &system) == nil && system.Type == unix.TMPFS_MAGIC {
		lab.Need(t, "disk", errors.New(lab.Root+" is a tmpfs, whose files are memory"))
	}
	withEachHolder(t, func(t *testing.T, _ Holder) {
		result, output := newBench(t).run(useNoMemory(""), policy.Policy{Limits: policy.Limits{Memory: 64 * megabyte}})
		if result.Status != Exited || output != "-1" || result.MemoryBytes == 0 || result.MemoryBytes > 48*megabyte {
			t.Errorf("%+v, output %q", result, output)
		}
	})
}

func TestWallAndOutputLimits(t *testing.T) {
	b := newBench(t)
	wall := policy.Policy{Limits: policy.Limits{Wall: policy.Duration(200 * time.Millisecond)}}
	if result, _ := b.run(shell("kill -STOP $$"), wall); result.Limit != policy.WallLimit || result.Wallms < 200 {
		t.Errorf("%+v", result)
	}
	output := policy.Policy{Limits: policy.Limits{Output: 6}}
	b.works(shell("printf abc; printf def >&2"), output, "abcdef")
	if result, got := b.run(shell("printf abc; printf defg >&2"), output); result.Limit != policy.OutputLimit || got != "abcdef" {
		t.Errorf("%+v, output %q", result, got)
	}
}

func TestNothingOutlivesTheRun(t *testing.T) {
	b := newBench(t)
	_, output := b.run(shell(`for i in 1 2 3; do setsid bash -c 'trap "" TERM; (sleep 600 & echo $! >> pids; wait) & echo $$ >> pids; wait' & done
		until [ "$(cat pids 2>/dev/null | wc -l)" = 6 ]; do sleep 0.01; done; cat pids`), defaults)
	pids := strings.Fields(output)
	for _, digits := range pids {
		if pid, _ := strconv.Atoi(digits); len(pids) != 6 || !errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			t.Errorf("process %s of %q is still there", digits, output)
		}
	}
}

func TestCancelling(t *testing.T) {
	b := newBench(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_ = b.Command("sh", "-c", "until [ -e started ]; do sleep 0.01; done").Run() // if it fails, so does the test
		cancel()
	}()
	for _, script := range []string{"touch started; sleep 600", "rm started"} {
		if result, err := Run(ctx, b.spec(shell(script), defaults)); err != nil || result.Status != Cancelled {
			t.Errorf("%s: %+v, %v", script, result, err)
		}
	}
	b.Shell("test -e started")
}
