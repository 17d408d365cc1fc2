package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"enforce/internal/lab"
	"enforce/landlock"
	"enforce/policy"
)

// openRepeatedly prints the nanoseconds that an open and its close take in the best of many
// batches. It takes turns between two folders, so that the hooks never find one remembered.
func openRepeatedly(folder string) error {
	const batches, opens = 100, 200
	names := [2]string{folder + "/a/file.go", folder + "/b/file.go"}
	best := time.Hour
	for range batches {
		began := time.Now()
		for i := range opens {
			fd, err := unix.Open(names[i%2], unix.O_RDONLY, 0)
			if err != nil {
				return err
			}
			_ = unix.Close(fd)
		}
		best = min(best, time.Since(began))
	}
	fmt.Print(best.Nanoseconds() / opens)
	return nil
}

var (
	timeOpens = action("time opens", openRepeatedly)
	// timeOpensInLandlock has the ruleset that the broker guard would give it, and nothing else.
	timeOpensInLandlock = action("time opens in Landlock", func(folder string) error {
		runtime.LockOSThread()
		rules, err := Rules(Spec{})
		if err != nil {
			return err
		}
		abi, _ := landlock.Probe() // Load then fails
		ruleset, err := landlock.NewPlan(rules).Load(abi)
		if err == nil {
			_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) // the next call fails without it
			err = ll.LandlockRestrictSelf(ruleset.FD, 0)
		}
		if err != nil {
			return err
		}
		return openRepeatedly(folder)
	})
	timeUnpacking = action("time unpacking", func(archive string) error {
		best := time.Hour
		for range 3 {
			if err := exec.Command("sh", "-c", "rm -rf out; mkdir out").Run(); err != nil {
				return err
			}
			began := time.Now()
			if err := exec.Command("tar", "xf", archive, "--no-same-owner", "-C", "out").Run(); err != nil {
				return err
			}
			best = min(best, time.Since(began))
		}
		fmt.Print(best.Nanoseconds())
		return nil
	})
)

// BenchmarkHooks takes turns between a kernel without the hooks and one with them. It needs a kernel that loads them.
func BenchmarkHooks(b *testing.B) {
	lab.NeedRoot(b)
	l := lab.New(b)
	bench := &bench{l, Spec{Workspace: l.Workspace, Env: l.Env(), Audit: l.Log, Guard: BPF}}
	l.Write(map[string]string{"project/src/a/file.go": "", "project/src/b/file.go": ""})
	l.Shell("tar cf ~/source.tar -C $(go env GOROOT) src/go src/net src/runtime")
	inWorkspace, archive := l.Workspace+"/src", l.Home+"/source.tar"
	number := func(digits string) float64 {
		value, err := strconv.ParseFloat(digits, 64)
		l.Must(err)
		return value
	}
	bare := func(command []string) float64 {
		output, _ := l.Command(command...).CombinedOutput() // then it is no number
		return number(string(output))
	}
	confined := func(command []string) float64 {
		var output strings.Builder
		spec := bench.spec(command, policy.Policy{})
		spec.Stdout, spec.Stderr = &output, &output
		_, err := Run(b.Context(), spec)
		l.Must(err)
		return number(output.String())
	}
	comparisons := []*struct {
		name              string
		plain, hooked     []string
		measureWithHooks  func([]string) float64
		without, together []float64
	}{
		{name: "inside-open/Landlock", plain: timeOpensInLandlock(inWorkspace), hooked: timeOpens(inWorkspace), measureWithHooks: confined},
		{name: "outside-open/bare", plain: timeOpens(inWorkspace), hooked: timeOpens(inWorkspace), measureWithHooks: bare},
		{name: "unpack/bare", plain: timeUnpacking(archive), hooked: timeUnpacking(archive), measureWithHooks: confined},
	}
	for range 9 {
		for _, c := range comparisons {
			c.without = append(c.without, bare(c.plain))
		}
		command := serve(path.Dir(l.Socket))
		service, err := lab.StartService(l.Command(command...), l.Socket)
		l.Must(err)
		for _, c := range comparisons {
			if service.Entry.Decides() {
				c.together = append(c.together, c.measureWithHooks(c.hooked))
			}
		}
		service.Stop(unix.SIGTERM)
		lab.NeedEntry(b, "bpf", service.Hello, service.Entry.Decides())
		l.Await("the hooks are detached", func() bool { return !hooksAttached() })
	}
	for _, c := range comparisons {
		ratios := make([]float64, len(c.without))
		for round := range ratios {
			ratios[round] = c.together[round] / c.without[round]
		}
		slices.Sort(ratios)
		b.ReportMetric(ratios[len(ratios)/2], c.name)
		b.Logf("%s: at best %.0f ns without the hooks and %.0f with them; ratios %.2f", c.name, slices.Min(c.without), slices.Min(c.together), ratios)
	}
	b.ReportMetric(0, "ns/op")
}

// hooksAttached looks for a trampoline, which the kernel frees some time after its last program has gone.
func hooksAttached() bool {
	symbols, _ := os.ReadFile("/proc/kallsyms")
	return regexp.MustCompile(` bpf_trampoline_\d`).Match(symbols)
}
