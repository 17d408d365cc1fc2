package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"enforce/audit"
	"enforce/internal/lab"
)

func TestADenialSaysWhoWhatAndWhy(t *testing.T) {
	b := newBench(t)
	result, pid := b.run(shell("echo $$; exec rm "+thesis+" 2>/dev/null"), defaults)
	events := b.Events(audit.Filter{Run: result.Run})
	if len(events) != 3 || events[0].Op != audit.Start || events[2].Op != audit.Exit || *events[2].ExitCode != 1 {
		t.Fatalf("events: %v", events)
	}
	target := b.Home + "/documents/thesis"
	if e := events[1]; e.Op != "delete" || e.Target != target || fmt.Sprint(e.PID) != pid || !strings.HasSuffix(e.Exe, "/rm") ||
		e.UID != os.Geteuid() || e.Agent == "" || Guard(e.Guard) != guardUnderTest() || !strings.HasSuffix(e.Hint, "--write "+target) {
		t.Errorf("denial: %#v", e)
	}
	if strings.Count(result.Summary, "\n") != 1 || !strings.Contains(result.Summary, "--write "+target) || result.Denials != 1 {
		t.Errorf("summary: %q", result.Summary)
	}
}

func TestAFloodIsLoggedWholeAndSummedUp(t *testing.T) {
	b := newBench(t)
	result, _ := b.run(shell("for i in $(seq 1000); do : > ~/documents/$i || : > ~/documents/again || :; done"), defaults)
	counted, targets := 0, map[string]bool{}
	events := b.Events(audit.Filter{Decision: audit.Deny})
	for _, e := range events {
		counted, targets[e.Target] = counted+max(e.Count, 1), true
	}
	if counted != 2000 || len(targets) != 1001 || len(events) > 1500 || strings.Count(result.Summary, "\n") != 1 {
		t.Errorf("%d denials of %d targets in %d events; summary %q", counted, len(targets), len(events), result.Summary)
	}
}

func TestSecretsStayOutOfTheRunAndTheLog(t *testing.T) {
	b := newBench(t)
	b.base.Env = b.Env("API_TOKEN=" + lab.Secret)
	result, output := b.run(append(shell(`env; : > ~/documents/"$1"`), "-", lab.Secret), defaults)
	log, err := os.ReadFile(b.Log)
	if b.Must(err); strings.Contains(output, "API_TOKEN") || strings.Contains(string(log)+result.Summary, lab.Secret) || result.Denials != 1 {
		t.Errorf("output %q\nlog %s\nsummary %s", output, log, result.Summary)
	}
}

func TestNothingRunsWithoutItsLog(t *testing.T) {
	b := newBench(t)
	for _, log := range []string{b.Home + "/documents", b.Home + "/documents/thesis", b.Home + "/documents/thesis/log", os.DevNull} {
		spec := b.spec(shell("touch ran"), defaults)
		spec.Audit = log
		result, err := Run(t.Context(), spec)
		if _, absent := os.Stat(b.Workspace + "/ran"); absent == nil || result.ExitCode != ExitFailed || !strings.Contains(fmt.Sprint(err), "audit log") {
			t.Errorf("%s: %+v, %v", log, result, err)
		}
	}
	if got := b.Shell("cat " + thesis); got != "three years of work\n" {
		t.Errorf("a file that is no log was changed to %q", got)
	}
}

func TestARunStopsWhenItsLogFails(t *testing.T) {
	b := newBench(t)
	owner := b.Command("sh", "-ec", `until [ -e paused ]; do sleep 0.01; done; rm "$0"; mkdir "$0"; touch resume`, b.Log)
	b.Must(owner.Start())
	script := "touch paused; until [ -e resume ]; do sleep 0.01; done; rm " + thesis + " || sleep 600"
	result, err := Run(t.Context(), b.spec(shell(script), defaults))
	if b.Must(owner.Wait()); result.Status != Failed || !strings.Contains(fmt.Sprint(err), "audit log") {
		t.Errorf("%+v, %v", result, err)
	}
}

var flood = onNumber("flood", func(count int) error {
	folder, err := unix.Open(home(".ssh"), unix.O_PATH, 0)
	for i := 0; i < count && err == nil; i++ {
		if _, refused := unix.Openat(folder, strings.Repeat("k", 255), unix.O_NOFOLLOW, 0); !errors.Is(refused, unix.EACCES) {
			err = fmt.Errorf("attempt %d: %w", i, refused)
		}
	}
	return errors.Join(err, os.WriteFile("flooded", nil, 0o600))
})

// With nobody reading, the kernel's buffer fills. Each refusal still holds, and is counted.
func TestAFloodPastTheBufferIsCounted(t *testing.T) {
	if sharedService == nil {
		t.Skip("needs a service: without one, a refusal waits for its line in the log")
	}
	const count = 40000
	b := newBench(t)
	b.Write(map[string]string{".ssh/" + strings.Repeat("k", 255): lab.Secret})
	owner := b.Command("sh", "-ec", `until [ -e paused ]; do sleep 0.01; done; kill -STOP $0; touch resume
		until [ -e flooded ]; do sleep 0.1; done; kill -CONT $0`, strconv.Itoa(sharedService.Process.Pid))
	b.Must(owner.Start())
	defer sharedService.Process.Signal(unix.SIGCONT) //nolint:errcheck // only if the owner failed is it still stopped
	result, output := b.run(shell("touch paused; until [ -e resume ]; do sleep 0.01; done; "+strings.Join(flood(strconv.Itoa(count)), " ")), defaults)
	b.Must(owner.Wait())
	for _, b.Log = range []string{b.Log, sharedService.Log} {
		counted := map[audit.Op]int{}
		for _, e := range b.Events(audit.Filter{Run: result.Run, Decision: audit.Deny}) {
			counted[e.Op] += max(e.Count, 1)
		}
		if result.ExitCode != 0 || result.Denials != count || counted["read"]+counted[audit.Lost] != count || counted[audit.Lost] == 0 {
			t.Errorf("%s counts %v; %+v, output %q", b.Log, counted, result, output)
		}
	}
}
