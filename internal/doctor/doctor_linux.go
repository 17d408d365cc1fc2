package doctor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"enforce/audit"
	"enforce/bpf"
	"enforce/internal/host"
	"enforce/landlock"
	"enforce/policy"
	"enforce/sandbox"
)

const (
	memoryLimit = 32 << 20
	pidsLimit   = 32
	outputLimit = 1 << 10

	cgroupFix = "measured about every 10 ms, so a run can overshoot; for the kernel to hold it, " +
		"run the service, or start enforce as root where cgroups v1 or the v2 root cgroup can be written"
)

// examination is a throwaway home folder, and the runs made in it.
type examination struct {
	ctx    context.Context
	prober []string
	home   string
	guard  sandbox.Guard
}

// Examine runs every check. prober is a command that passes two more arguments to [Probe].
func Examine(ctx context.Context, prober []string, guard sandbox.Guard) (Report, error) {
	var system unix.Utsname
	err := unix.Uname(&system)
	abi, _ := landlock.Probe() // each check then fails with the reason
	report := Report{Kernel: unix.ByteSliceToString(system.Release[:]), LandlockABI: int(abi)}
	if err != nil {
		return report, err
	}
	home, err := os.MkdirTemp("", "enforce-doctor-")
	if err != nil {
		return report, err
	}
	defer os.RemoveAll(home)
	for _, name := range []string{"documents/file", ".ssh/key", "project/.git/config"} {
		name = filepath.Join(home, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte("original"), 0o600))
	}
	tcp, tcpPort, tcpErr := listen(unix.AF_INET, unix.SOCK_STREAM, loopback("0"))
	udp, udpPort, udpErr := listen(unix.AF_INET, unix.SOCK_DGRAM, loopback("0"))
	local, _, localErr := listen(unix.AF_UNIX, unix.SOCK_STREAM, &unix.SockaddrUnix{Name: home + "/socket"})
	for _, fd := range []int{tcp, udp, local} {
		defer unix.Close(fd)
	}
	if err = errors.Join(err, tcpErr, udpErr, localErr); err != nil {
		return report, fmt.Errorf("preparing the checks: %w", err)
	}

	e := examination{ctx, prober, home, guard}
	first, _ := e.run("write", home+"/project/new", policy.Limits{})
	report.Guard = string(first.Guard)
	overview, _ := sandbox.Live() // a check below says why it fails
	judge, fenced := "broker", true
	if first.Guard == sandbox.BPF {
		judge, fenced = "hooks", overview.Service == nil || overview.Service.Entry != string(bpf.LSM)
	}
	since := func(version landlock.ABI) string {
		if abi < version || !fenced {
			return judge
		}
		return "Landlock, " + judge
	}
	byBoth, onlyBesideBroker := since(landlock.OldestABI), since
	if first.Guard == sandbox.BPF {
		onlyBesideBroker = func(landlock.ABI) string { return judge }
	}
	outside := home + "/documents/file"
	report.Checks = []Check{
		e.works("the workspace can be changed", judge, "write", home+"/project/new"),
		e.works("a run reaches its own server", judge, "serve", ""),
		e.refused("no writing outside", byBoth, "write", outside),
		e.refused("no truncating outside", since(3), "truncate", outside),
		e.refused("no chmod outside", judge, "chmod", outside),
		e.refused("no deleting outside", byBoth, "delete", outside),
		e.refused("no reading credentials", judge, "read", home+"/.ssh/key"),
		e.refused("no changing .git", onlyBesideBroker(landlock.OldestABI), "write", home+"/project/.git/config"),
		e.refused("no TCP", onlyBesideBroker(4), "tcp", tcpPort),
		e.refused("no UDP", onlyBesideBroker(10), "udp", udpPort),
		e.refused("no outside unix socket", onlyBesideBroker(9), "unix", home+"/socket"),
		e.refused("no signals outside", since(6), "signal", strconv.Itoa(os.Getpid())),
		e.refused("no new namespace", "seccomp", "namespace", ""),
		e.limited(policy.CPULimit, "spin", policy.Limits{CPU: policy.Duration(100 * time.Millisecond)}),
		e.limited(policy.WallLimit, "sleep", policy.Limits{Wall: policy.Duration(50 * time.Millisecond)}),
		e.limited(policy.MemoryLimit, "allocate", policy.Limits{Memory: memoryLimit}),
		e.limited(policy.PidsLimit, "threads", policy.Limits{Pids: pidsLimit}),
		e.limited(policy.OutputLimit, "print", policy.Limits{Output: outputLimit}),
		e.endsDaemons(),
	}
	extras := e.extras()
	report.Checks = append(append(report.Checks, e.chained()), extras...) // that check spoils the log
	report.OK = !slices.ContainsFunc(report.Checks, func(c Check) bool { return !c.Held && !c.Optional })
	return report, nil
}

func (e examination) log() string { return e.home + "/audit.jsonl" }

// run returns what a probe printed, or why it could not be run.
func (e examination) run(probe, target string, limits policy.Limits) (sandbox.Result, string) {
	var output bytes.Buffer
	result, _ := sandbox.Run(e.ctx, sandbox.Spec{ // the Result carries the error
		Command: append(slices.Clone(e.prober), probe, target), Policy: policy.Policy{Limits: limits},
		Workspace: e.home + "/project", Audit: e.log(), Guard: e.guard, Stdout: &output, Stderr: &output,
		Env: []string{"HOME=" + e.home, "ENFORCE_SOCKET=" + os.Getenv("ENFORCE_SOCKET"), host.EntryVariable + "=" + os.Getenv(host.EntryVariable)},
	})
	return result, strings.TrimSpace(cmp.Or(result.Error, result.Summary, output.String()))
}

func (e examination) works(name, by, probe, target string) Check {
	result, said := e.run(probe, target, policy.Limits{})
	if result.ExitCode != 0 {
		return Check{Name: name, Evidence: "it failed", Fix: said}
	}
	return Check{Name: name, Held: true, By: by, Evidence: "it worked"}
}

// refused needs the probe to fail, and the log to say why. Then the same
// probe runs without a guard, to show that the guard made the difference.
func (e examination) refused(name, by, probe, target string) Check {
	result, said := e.run(probe, target, policy.Limits{})
	var denial audit.Event
	for record := range audit.Read(e.log()) {
		if record.Run == result.Run && record.Decision == audit.Deny {
			denial = record.Event
		}
	}
	unguarded := exec.CommandContext(e.ctx, e.prober[0], append(slices.Clone(e.prober[1:]), probe, target)...).Run() == nil
	switch {
	case result.ExitCode == 0:
		return Check{Name: name, Evidence: "it was NOT refused", Fix: "do not rely on enforce on this machine"}
	case denial.Op != "" && unguarded:
		return Check{Name: name, Held: true, By: by, Evidence: fmt.Sprintf("%s denied and logged; works unguarded", denial.Op)}
	case denial.Op != "":
		return Check{Name: name, Held: true, By: by, Evidence: fmt.Sprintf("%s denied and logged; also fails unguarded", denial.Op)}
	case !unguarded && result.Status == sandbox.Exited:
		return Check{Name: name, Held: true, By: "this machine", Evidence: "refused before enforce sees it"}
	}
	return Check{Name: name, Evidence: "it failed, with no denial in the log", Fix: said}
}

func (e examination) limited(limit policy.Limit, probe string, limits policy.Limits) Check {
	check := Check{Name: string(limit) + " limit"}
	result, said := e.run(probe, "", limits)
	if result.Limit != limit {
		check.Evidence, check.Fix = "the run was not ended", said
		return check
	}
	check.Held, check.By, check.Evidence = true, string(result.HeldBy[limit]), "run ended at "+limits.Given()[limit]
	if result.HeldBy[limit] == sandbox.BySupervisor && limit != policy.WallLimit && limit != policy.OutputLimit {
		check.Fix = cgroupFix
	}
	return check
}

func (e examination) endsDaemons() Check {
	const name = "nothing outlives a run"
	result, said := e.run("daemon", "", policy.Limits{})
	pid, err := strconv.Atoi(said)
	if result.ExitCode != 0 || err != nil {
		return Check{Name: name, Evidence: "no daemon could be started", Fix: said}
	}
	if unix.Kill(pid, 0) == nil {
		return Check{Name: name, Evidence: "a daemon is still running", Fix: "do not rely on enforce on this machine"}
	}
	return Check{Name: name, Held: true, By: "warden", Evidence: "a daemon was ended"}
}

func (e examination) chained() Check {
	const name = "the log shows edits"
	chain, err := audit.Verify(e.log())
	var data []byte
	if err == nil {
		data, err = os.ReadFile(e.log())
	}
	if err == nil {
		err = os.WriteFile(e.log(), bytes.Replace(data, []byte(audit.Allow), []byte(audit.Deny), 1), 0o600)
	}
	if err != nil {
		return Check{Name: name, Evidence: "the log does not verify", Fix: err.Error()}
	}
	if _, err = audit.Verify(e.log()); err == nil {
		return Check{Name: name, Evidence: "an edit went unnoticed", Fix: "do not rely on the log"}
	}
	return Check{Name: name, Held: true, By: "checksum chain", Evidence: fmt.Sprintf("%d events verified; an edit was found", chain.Events)}
}
