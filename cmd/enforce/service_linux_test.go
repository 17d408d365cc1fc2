package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"enforce/agent"
	"enforce/audit"
	"enforce/bpf"
	"enforce/internal/lab"
	"enforce/internal/proc"
	"enforce/sandbox"
)

// served is a lab with a service of its own, attached wherever this kernel allows.
type served struct {
	*lab.Lab
	config  agent.Config
	service *lab.Service
}

func newServed(t *testing.T) *served {
	t.Helper()
	lab.NeedRoot(t)
	l := lab.New(t)
	s := &served{Lab: l, config: lab.ServiceConfig(filepath.Dir(l.Socket), bpf.Entry(os.Getenv("ENFORCE_TEST_ENTRY")))}
	s.start()
	t.Cleanup(s.stopForGood)
	return s
}

func (s *served) command(more ...string) *exec.Cmd {
	c := s.config
	return exec.Command("enforce", append([]string{"service", "run", "--socket", c.Socket, "--audit", c.Audit, "--state", c.State,
		"--policy", c.Policy, "--entry", c.Entry}, more...)...)
}

func (s *served) start() {
	s.T.Helper()
	var err error
	s.service, err = lab.StartService(s.command(), s.Socket)
	s.Must(err)
}

// stopForGood also checks that an idle service leaves nothing attached or mounted.
func (s *served) stopForGood() {
	s.Await("no run is on record", func() bool {
		records, _ := os.ReadDir(s.config.State + "/runs")
		return len(records) == 0
	})
	pins, err := bpf.PinFolder(s.config.State)
	s.Must(err)
	s.service.Stop(unix.SIGTERM)
	for _, left := range []string{pins, s.config.State + "/bpf", s.Socket} {
		if _, err := os.Stat(left); err == nil {
			s.T.Errorf("%s is left", left)
		}
	}
}

func (s *served) needHooks() {
	s.T.Helper()
	lab.NeedEntry(s.T, "bpf", s.service.Hello, s.service.Entry.Decides())
}

func (s *served) central(filter audit.Filter) []audit.Event {
	l := *s.Lab
	l.Log = s.config.Audit
	return l.Events(filter)
}

func (s *served) awaitDenial(target string) (found audit.Event) {
	s.T.Helper()
	s.Await("the service's log has "+target, func() bool {
		return slices.ContainsFunc(s.central(audit.Filter{Decision: audit.Deny}), func(e audit.Event) bool {
			found = e
			return e.Target == target
		})
	})
	return found
}

// as prepares the enforce command for a user who has a home folder and a workspace of their own.
func (s *served) as(uid int, arguments ...string) *exec.Cmd {
	home := fmt.Sprintf("%s/user%d", s.Home, uid)
	program, err := exec.LookPath("enforce")
	s.Must(err)
	s.Shell(fmt.Sprintf(`[ -e ~/enforce ] || cp %s ~/enforce; [ -e %[2]s ] || install -d -o %[3]d %[2]s %[2]s/project`, program, home, uid))
	command := s.Command(append([]string{s.Home + "/enforce"}, arguments...)...)
	command.Dir, command.Env = home+"/project", []string{"HOME=" + home, "PATH=/usr/bin:/bin", "ENFORCE_SOCKET=" + s.Socket}
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}}
	return command
}

func (s *served) output(command *exec.Cmd) string {
	s.T.Helper()
	output, err := command.CombinedOutput()
	if err != nil {
		s.T.Fatalf("%v: %v\n%s", command.Args, err, output)
	}
	return string(output)
}

func (s *served) liveRuns(uid int) []sandbox.LiveRun {
	var overview sandbox.Overview
	s.Must(json.Unmarshal([]byte(s.output(s.as(uid, "status", "--json"))), &overview))
	return overview.Runs
}

func (s supervised) resume() {
	_, err := s.input.Write([]byte("\n"))
	s.Must(err)
}

func TestUsersSeeOnlyTheirOwn(t *testing.T) {
	const alice, bob = 4242, 4243
	s := newServed(t)
	run := follow(s.Lab, s.as(alice, "run", "--", "sh", "-c", "touch ../alices 2>/dev/null; echo tried; read _"))
	run.line()
	denial := s.awaitDenial(s.Home + "/user4242/alices")
	if denial.UID != alice || denial.Agent != "4242" || !strings.HasSuffix(denial.Exe, "/touch") || denial.PID == 0 || denial.Rule == "" {
		t.Errorf("denial: %+v", denial)
	}
	s.output(s.as(bob, "run", "--", "true"))
	if own := s.liveRuns(alice); len(own) != 1 || own[0].Run != denial.Run || own[0].Denials != 1 || own[0].Guard != denial.Guard || own[0].Mode != "workspace-write" {
		t.Errorf("alice sees %+v", own)
	}
	if len(s.liveRuns(bob)) != 0 || len(s.liveRuns(0)) != 1 {
		t.Errorf("bob sees %+v, and root %+v", s.liveRuns(bob), s.liveRuns(0))
	}
	for uid, sees := range map[int]bool{alice: true, bob: false, 0: true} {
		if events := s.output(s.as(uid, "audit", "show", "--service")); strings.Contains(events, denial.Run) != sees || events == "" {
			t.Errorf("user %d is shown:\n%s", uid, events)
		}
	}
	if err := s.as(alice, "audit", "show", s.config.Audit).Run(); err == nil {
		t.Error("a user can read the service's log itself")
	}
	run.resume()
	if said := run.rest(); !strings.Contains(said, "denied create") || !strings.Contains(s.output(s.as(alice, "audit", "show")), "alices") {
		t.Errorf("the caller was not told, or the caller's own log lacks it: %q", said)
	}
}

func TestTheServiceStopsDespiteAStalledReader(t *testing.T) {
	s := newServed(t)
	s.output(s.Command("enforce", "run", "--quiet", "--", "bash", "-c", "for i in {1..2000}; do : > ~/$i; done 2>/dev/null; :"))
	reader := follow(s.Lab, s.Command("enforce", "audit", "show", "--service"))
	reader.line()
	s.service.Stop(unix.SIGTERM)
	if lines := strings.Count(reader.rest(), "\n"); lines >= 2000 || reader.ProcessState.Success() {
		t.Errorf("the reader got %d lines, and %v", lines, reader.ProcessState)
	}
	s.start()
}

func TestTreeReadsWithFewDescriptorsUnderTheService(t *testing.T) {
	s := newServed(t)
	if found := s.Shell("ulimit -n 256; enforce run --quiet -- grep -rl --exclude-dir=.ssh --exclude-dir=.local ^email ~"); found != s.Home+"/.gitconfig\n" {
		t.Errorf("found %q", found)
	}
}

func TestTheServiceLendsCgroups(t *testing.T) {
	s := newServed(t)
	command := s.as(4242, "run", "--memory", "64M", "--pids", "20", "--cpu", "60s", "--result", "../result", "--",
		"sh", "-c", "grep -c enforce-$ENFORCE_RUN /proc/self/cgroup; head -c 256M /dev/zero | tail")
	output, _ := command.Output()
	var result sandbox.Result
	s.Must(json.Unmarshal([]byte(s.Shell("cat ~/user4242/result")), &result))
	if holders := slices.Compact(slices.Collect(maps.Values(result.HeldBy))); !slices.Equal(holders, []sandbox.Holder{sandbox.ByCgroup}) {
		lab.Need(t, "cgroup", fmt.Errorf("the service cannot make cgroups here: %v", result.HeldBy))
	}
	if left := s.Shell("find /sys/fs/cgroup -name enforce-" + result.Run); result.Limit != "memory" || output[0] == '0' || left != "" {
		t.Errorf("%+v, output %q, left %q", result, output, left)
	}
}

func TestTheServiceLiftsNoCeiling(t *testing.T) {
	const slice = "/sys/fs/cgroup/slice"
	lab.NeedGuest(t)
	s := newServed(t)
	s.Shell("echo +pids +memory > /sys/fs/cgroup/cgroup.subtree_control; mkdir " + slice + "; echo 40 > " + slice + "/pids.max")
	defer s.Shell("rmdir " + slice + "; ! ls -d /sys/fs/cgroup/enforce-*")
	folder, err := os.Open(slice)
	s.Must(err)
	defer folder.Close()
	command := s.as(4242, "run", "--cpu", "1h", "--", "sh", "-c", "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../pids.max")
	command.SysProcAttr.UseCgroupFD, command.SysProcAttr.CgroupFD = true, int(folder.Fd())
	if ceiling := s.output(command); ceiling != "40\n" {
		t.Errorf("the run's parent cgroup allows %q processes", ceiling)
	}
}

func TestARunCannotReachTheService(t *testing.T) {
	lab.NeedTools(t, "python3")
	s := newServed(t)
	connect := []string{"python3", "-Sc", "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])", s.Socket}
	for _, command := range [][]string{
		connect, {"ln", s.Socket, "other"}, {"rm", s.Socket}, {"sh", "-c", ": > " + s.config.Audit}, {"touch", s.config.State + "/runs/x"},
	} {
		run := s.Command(append([]string{"enforce", "run", "--mode", "danger-full-access", "--unix", s.Socket, "--unix", "/", "--"}, command...)...)
		if output, err := run.CombinedOutput(); err == nil || !strings.Contains(string(output), "enforce's own") {
			t.Errorf("%q: %v, %s", command, err, output)
		}
	}
	s.output(s.Command(connect...))
	if chain, err := audit.Verify(s.config.Audit); err != nil || chain.First != 1 {
		t.Errorf("the log: %+v, %v", chain, err)
	}
}

func TestARunOutlivesTheService(t *testing.T) {
	for _, sig := range []syscall.Signal{unix.SIGKILL, unix.SIGTERM, unix.SIGUSR1} {
		s := newServed(t)
		before := s.Guarded()
		command := s.Command("enforce", "run", "--audit", s.Log, "--", "bash", "-c", `exec 2>/dev/null; echo ready; read
			rm .git/config; grep -r . ~/.ssh/key; touch "../$0"; echo x > worked; echo tried; read; rm service/auth.json`, lab.Secret)
		command.Env = s.Env("API_KEY=" + lab.Secret)
		run := follow(s.Lab, command)
		run.line()
		s.service.Stop(sig)
		if run.resume(); run.line() != "tried" || s.Shell("cat worked") != "x\n" || !maps.Equal(before, s.Guarded()) {
			t.Errorf("after %v, the boundary changed", sig)
		}
		s.start()
		s.awaitDenial(s.Workspace + "/.git/config")
		s.awaitDenial(s.Home + "/[redacted]")
		if live := s.liveRuns(0); len(live) != 1 {
			t.Errorf("after %v, the live runs are %+v", sig, live)
		}
		run.resume()
		if said := run.rest(); strings.Count(said, "enforce: denied") != 4 || strings.Contains(said, "the service") {
			t.Errorf("after %v, the summary is %q", sig, said)
		}
		events := s.central(audit.Filter{Run: s.Events(audit.Filter{})[0].Run})
		if _, err := audit.Verify(s.config.Audit); err != nil || len(events) != len(s.Events(audit.Filter{})) || events[len(events)-1].Op != audit.Exit {
			t.Errorf("after %v: %v; the service has\n%v\nand the user\n%v", sig, err, events, s.Events(audit.Filter{}))
		}
		if found, _ := s.Command("grep", "-rl", "--exclude-dir=bpf", lab.Secret, s.config.State, s.config.Audit).Output(); len(found) > 0 {
			t.Errorf("a secret is in %s", found)
		}
	}
}

// With supervisor, warden and service all killed, only the kernel is left to hold what survives.
func TestTheServiceEndsWhatADeadRunLeft(t *testing.T) {
	s := newServed(t)
	before := s.Guarded()
	run := supervise(s.Lab, `echo $PPID; exec 3<&0 2>/dev/null; (echo $BASHPID; read <&3
		read key < ~/.ssh/key; echo x > .git/config; echo x > ~/documents/thesis; echo "tried$key"; read <&3) & wait`)
	warden, survivor := run.pid(), proc.PID(run.pid())
	s.service.Stop(unix.SIGKILL)
	s.Must(errors.Join(run.Process.Signal(unix.SIGSTOP), unix.Kill(warden, unix.SIGKILL), run.Process.Kill()))
	if run.resume(); run.line() != "tried" || !maps.Equal(before, s.Guarded()) {
		t.Error("the survivor gained a right")
	}
	if output, err := s.Command("enforce", "run", "--", "true").CombinedOutput(); err == nil || !strings.Contains(string(output), "cannot be reached") {
		t.Errorf("a run beside a dead service's socket: %v, %s", err, output)
	}
	s.start()
	s.Await("the survivor is gone", func() bool {
		stat, err := survivor.Stat()
		return err != nil || stat.Ended
	})
	run.rest()
	s.Await("the log has its end", func() bool { return len(s.central(audit.Filter{Op: audit.Exit})) == 1 })
	if s.service.Entry.Decides() {
		s.awaitDenial(s.Workspace + "/.git/config")
	}
}

func TestTheKernelDecidesAlone(t *testing.T) {
	s := newServed(t)
	s.needHooks()
	run := supervise(s.Lab, `exec 2>/dev/null; echo ready; read; echo x > .git/config; : > /dev/tcp/127.0.0.1/9; kill -0 $PPID
		mkdir d; cp main.txt d; sleep 600 & kill $!; cat d/main.txt`)
	run.line()
	s.Must(run.Process.Signal(unix.SIGSTOP))
	if run.resume(); run.line() != "tracked" {
		t.Error("ordinary work failed")
	}
	s.awaitDenial(s.Workspace + "/.git/config")
	s.awaitDenial("127.0.0.1:9")
	s.Must(run.Process.Signal(unix.SIGCONT))
	if run.rest(); len(s.Events(audit.Filter{Decision: audit.Deny})) != 3 {
		t.Errorf("the user's log: %v", s.Events(audit.Filter{}))
	}
}

func TestTheMachinesRules(t *testing.T) {
	s := newServed(t)
	system := func(rules string) { s.Must(os.WriteFile(s.config.Policy, []byte("\ufeff[files]\r\n"+rules), 0o644)) }
	run := supervise(s.Lab, "cat main.txt; read; cat main.txt 2>/dev/null || echo refused")
	run.line()
	system(`deny = ["**/main.txt"]` + "\nprotect = [" + strconv.Quote(s.Home+"/documents") + "]")
	for _, script := range []string{"cat main.txt", "rm ~/documents/thesis"} {
		if output, err := s.Command("enforce", "run", "--mode", "danger-full-access", "--", "sh", "-c", script).CombinedOutput(); err == nil {
			t.Errorf("%s: %s", script, output)
		}
	}
	s.Must(s.service.Process.Signal(unix.SIGHUP))
	s.Await("it has reloaded", func() bool { return len(s.central(audit.Filter{Op: audit.Admin})) == 2 })
	want, note := "tracked", s.central(audit.Filter{Op: audit.Admin})[1].Detail
	if s.service.Entry.Decides() {
		want = "refused"
	}
	if run.resume(); run.line() != want || strings.Contains(note, "keep") == s.service.Entry.Decides() {
		t.Errorf("the live run did not print %q, and the service said %q", want, note)
	}
	run.rest()
	system("denny = 1")
	if output, err := s.Command("enforce", "run", "--", "true").CombinedOutput(); err == nil || !strings.Contains(string(output), "denny") {
		t.Errorf("with a broken policy: %v, %s", err, output)
	}
}

func TestTheServiceRefusesToShare(t *testing.T) {
	s := newServed(t)
	s.Write(map[string]string{"file": "kept"})
	s.Shell("mkdir -m 777 ~/open")
	for want, flags := range map[string][]string{
		"already listening":          {"--state", s.Home + "/state"},
		"another service uses":       {"--socket", s.Home + "/socket"},
		"is not a socket":            {"--socket", s.Home + "/file"},
		"others than root can write": {"--socket", s.Home + "/socket", "--state", s.Home + "/open"},
		"another file with --audit":  {"--socket", s.Home + "/socket", "--state", s.Home + "/state", "--audit", s.Home + "/open/log"},
		"reading a policy":           {"--policy", s.Home + "/absent"},
		"there is no entry":          {"--entry", "kprobe"},
	} {
		if output, err := s.command(flags...).CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("%q: %v, %s", flags, err, output)
		}
	}
	if report := s.output(s.as(4242, "doctor")); s.Shell("cat ~/file") != "kept" || strings.Count(report, " no [") > 2 ||
		!strings.Contains(report, "a denial reached") {
		t.Errorf("afterwards:\n%s", report)
	}
}

func TestRootNeedsNoService(t *testing.T) {
	lab.NeedRoot(t)
	l := lab.New(t)
	output, err := l.Command("enforce", "run", "--guard", "bpf", "--audit", l.Log, "--", "rm", ".git/config").CombinedOutput()
	if strings.Contains(string(output), "not to be had") {
		lab.Need(t, "bpf", errors.New(string(output)))
	}
	denials := l.Events(audit.Filter{Decision: audit.Deny})
	left, _ := filepath.Glob("/sys/fs/bpf/enforce-*")
	if err == nil || len(denials) != 1 || denials[0].Guard != "bpf" || len(left) > 0 {
		t.Errorf("%v, %s, denials %v, left %v", err, output, denials, left)
	}
	l.Shell("rm .git/config")
}

func TestARunEndsWhenItsHooksAreNeverCalledAgain(t *testing.T) {
	lab.NeedGuest(t)
	s := newServed(t)
	s.needHooks()
	run := supervise(s.Lab, "echo ready; sleep 600")
	run.line()
	s.Shell("echo 0 > /proc/sys/kernel/ftrace_enabled")
	said := run.rest()
	if s.Shell("echo 1 > /proc/sys/kernel/ftrace_enabled"); !strings.Contains(said, "ftrace_enabled") || run.ProcessState.ExitCode() != sandbox.ExitFailed {
		t.Errorf("%v, %q", run.ProcessState, said)
	}
}

func TestHooksThatAreNeverCalledAreNotTrusted(t *testing.T) {
	lab.NeedGuest(t)
	s := newServed(t)
	s.needHooks()
	if slices.Contains(strings.Split(strings.TrimSpace(s.Shell("cat /sys/kernel/security/lsm")), ","), "bpf") {
		t.Skip("needs a kernel without bpf among its LSMs")
	}
	// The hooks that a live run relies on share their maps with the new ones, and must not answer for them.
	run := supervise(s.Lab, "echo ready; read; rm .git/config 2>/dev/null || echo refused")
	run.line()
	s.service.Stop(unix.SIGTERM)
	if output, err := s.command("--entry", "lsm").CombinedOutput(); err == nil || !strings.Contains(string(output), "never called") {
		t.Errorf("%v, %s", err, output)
	}
	if run.resume(); run.line() != "refused" {
		t.Error("the live run lost its hooks")
	}
	s.start()
	run.rest()
}

func TestAKernelThatPreemptsGetsHooksThatAreNeverSkipped(t *testing.T) {
	const mode = "/sys/kernel/debug/sched/preempt"
	lab.NeedGuest(t)
	l := lab.New(t)
	l.Shell("mount -t debugfs x /sys/kernel/debug; echo full > " + mode)
	defer l.Shell("echo voluntary > " + mode + "; umount /sys/kernel/debug")
	if hello := newServed(t).service.Hello; hello.Entry == bpf.Wrapper || !strings.Contains(hello.Lacking, "preempts") {
		t.Errorf("%+v", hello)
	}
}

// However the service goes away, each denial is in both logs: as an event, or in the count of a lost one.
func TestRestartingTheServiceUnderAFlood(t *testing.T) {
	lab.NeedTools(t, "python3")
	s := newServed(t)
	if s.service.Entry == "" {
		lab.Need(t, "reports", errors.New(s.service.Lacking))
	}
	run := supervise(s.Lab, `python3 -Suc 'import os
folder, count = os.open("../.ssh", os.O_PATH), 0
print()
while not os.path.exists("enough"):
    try: os.open("key", os.O_NOFOLLOW, dir_fd=folder)
    except PermissionError: count += 1
print(count)'`)
	run.line()
	for _, sig := range []syscall.Signal{unix.SIGUSR1, unix.SIGKILL} {
		s.Await("denials arrive", func() bool { return s.liveRuns(0)[0].Denials > 0 })
		s.service.Stop(sig)
		s.start()
	}
	s.Write(map[string]string{"project/enough": ""})
	count := run.pid()
	run.rest()
	for name, events := range map[string][]audit.Event{"the user's": s.Events(audit.Filter{}), "the service's": s.central(audit.Filter{})} {
		logged := 0
		for _, e := range events {
			if e.Op == audit.Lost || strings.HasSuffix(e.Target, "/key") {
				logged += e.Denials()
			}
		}
		// The one denial that is under way at a restart can be reported twice. So can the last event before a kill, with its repeats.
		if logged < count || name == "the user's" && logged > count+2 {
			t.Errorf("%s log accounts for %d of %d denials", name, logged, count)
		}
	}
}
