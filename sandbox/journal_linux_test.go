package sandbox

import (
	"fmt"
	"os"
	"strings"
	"testing"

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
