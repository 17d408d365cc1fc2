package collector

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"enforce/audit"
	"enforce/bpf"
	"enforce/internal/control"
	"enforce/internal/host"
	"enforce/internal/thread"
	"enforce/policy"
)

const (
	caller = 4242
	runID  = "01ARZ3NDEKTSV4RRFFQ69G5FAV"
)

// client speaks the protocol by hand, as a user who does not run enforce could.
type client struct {
	*testing.T
	*Collector
	file    *os.File
	notices control.Reader[control.Notice]
}

func newCollector(t *testing.T) *Collector {
	t.Helper()
	if os.Geteuid() != 0 {
		if strings.Contains(os.Getenv("ENFORCE_TEST_EXPECT"), "root") {
			t.Fatal("ENFORCE_TEST_EXPECT lists root")
		}
		t.Skip("needs root, to act as other users")
	}
	folder := t.TempDir()
	entries, err := bpf.ParseEntries(os.Getenv("ENFORCE_TEST_ENTRY"))
	if err != nil {
		t.Fatal(err)
	}
	c, err := Open(Config{
		State: folder + "/state", Log: folder + "/log", Entries: entries, Few: true, Warn: func(err error) { t.Error(err) },
		Imposed: func() (policy.Files, error) { return policy.Files{Deny: []policy.Pattern{"/etc/passwd"}}, nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, r := range c.list() {
			c.remove(r, true)
		}
		if _, err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

// connect is made as the user, since the kernel notes who made a socket pair.
func connect(t *testing.T, c *Collector, uid int) client {
	t.Helper()
	var ends [2]int
	err := asUser(uid, func() (err error) {
		ends, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		return err
	})
	if err = errors.Join(err, unix.SetNonblock(ends[1], true), unix.SetsockoptInt(ends[1], unix.SOL_SOCKET, unix.SO_PASSCRED, 1)); err != nil {
		t.Fatal(err)
	}
	c.Serve(ends[1])
	file := os.NewFile(uintptr(ends[0]), "connection")
	t.Cleanup(func() { _ = file.Close() })
	made := client{t, c, file, control.NewReader[control.Notice](file)}
	made.hear()
	return made
}

func (c client) hear() control.Notice {
	c.Helper()
	notice, err := c.notices.Read()
	if err != nil {
		c.Fatal(err)
	}
	return notice
}

func (c client) ask(request control.Request) control.Notice {
	c.Helper()
	_, _ = c.file.Write(control.Line(request)) // the answer says why it failed
	return c.hear()
}

// waiter announces itself, and waits.
var waiter = []string{"sh", "-c", `printf %s "$0" >&3; read _`}

// join runs a program that writes its last argument to descriptor 3. It goes on once finish closes its input.
func (c client) join(uid int, noNewPrivs bool, program []string) (notice control.Notice, finish func() string) {
	c.Helper()
	argv := append(slices.Clone(program), control.Announcement)
	if noNewPrivs {
		argv = append([]string{"setpriv", "--no-new-privs"}, argv...)
	}
	command := exec.CommandContext(c.Context(), argv[0], argv[1:]...)
	var output strings.Builder
	command.Dir, command.ExtraFiles, command.Stdout, command.Stderr = "/", []*os.File{c.file}, &output, &output
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}}
	input, err := command.StdinPipe()
	if err = errors.Join(err, command.Start()); err != nil {
		c.Fatal(err)
	}
	finish = func() string {
		_ = input.Close()
		_ = command.Wait() // the callers look at the output
		return output.String()
	}
	c.Cleanup(func() { finish() })
	return c.hear(), finish
}

func (c client) begin(uid int) *control.Begin {
	return &control.Begin{Run: runID, Guard: "broker", Mode: policy.WorkspaceWrite, Workspace: "/work", UID: uid}
}

func (c client) withKernel(b *control.Begin, files policy.Files) *control.Begin {
	if c.Entry == "" {
		if expected := os.Getenv("ENFORCE_TEST_EXPECT"); strings.Contains(expected, "bpf") || strings.Contains(expected, "reports") {
			c.Fatal(c.Lacking)
		}
		c.Skip("needs a kernel that loads our programs: ", c.Lacking)
	}
	if c.Entry.Decides() {
		b.Guard = "bpf"
	}
	b.Kernel = &control.Kernel{Snapshot: host.Snapshot{Mode: b.Mode, Files: files, Host: policy.Host{Workspace: "/work", Home: "/home/none"}}}
	return b
}

func (c client) refuses(notice control.Notice, want string) {
	c.Helper()
	if !strings.Contains(notice.Error, want) {
		c.Errorf("got %+v, want an error with %q", notice, want)
	}
}

func TestOnlyAPowerlessProcessOfTheCallersCanJoin(t *testing.T) {
	service := newCollector(t)
	for _, test := range []struct {
		caller, process int
		noNewPrivs      bool
		want            string
	}{
		{caller, caller + 1, true, "only root"},
		{caller, 0, true, "only root"},
		{caller, caller, false, "no_new_privs"},
		{0, 0, true, "no privileges"},
	} {
		c := connect(t, service, test.caller)
		notice, _ := c.join(test.process, test.noNewPrivs, waiter)
		c.refuses(notice, test.want)
	}
	if notice, _ := connect(t, service, caller).join(caller, true, waiter); !notice.Joined {
		t.Errorf("its own process: %+v", notice)
	}
}

func TestACallerCannotPassForAnother(t *testing.T) {
	service := newCollector(t)
	c := connect(t, service, caller)
	c.refuses(c.ask(control.Request{Begin: c.begin(0)}), "in the name of")
	c = connect(t, service, caller)
	escaping := c.begin(caller)
	escaping.Run = "../../../../../etc/enforce"
	c.refuses(c.ask(control.Request{Begin: escaping}), "ULID")
	c = connect(t, service, caller)
	withoutProcess := c.begin(caller)
	withoutProcess.Cgroup = &control.Limits{Pids: 1}
	c.refuses(c.ask(control.Request{Begin: withoutProcess}), "no process")

	c = connect(t, service, caller)
	ticket := c.ask(control.Request{Begin: c.begin(caller)}).Begun.Ticket
	forged := audit.Event{Run: "other", Agent: "root", UID: 0, Guard: "bpf", Op: "delete", Decision: audit.Deny, Seq: 99, Host: "elsewhere"}
	c.ask(control.Request{Number: 1, Event: &forged})
	c.ask(control.Request{Number: 1, Event: &forged}) // as after a reconnection
	forged.Op = audit.Admin
	c.refuses(c.ask(control.Request{Number: 2, Event: &forged}), "such an event")
	for _, uid := range []int{caller, caller + 1} {
		other := connect(t, service, uid)
		other.refuses(other.ask(control.Request{Resume: ticket}), "does not know this run")
		other = connect(t, service, uid)
		other.refuses(other.ask(control.Request{Begin: other.begin(uid)}), "another run has this id")
	}
	var logged []string
	for record, err := range audit.Read(service.Log) {
		logged = append(logged, fmt.Sprintln(record.Seq, record.Run, record.Agent, record.UID, record.Guard, record.Host == "elsewhere", err))
	}
	if want := "1 " + runID + " 4242 4242 broker false <nil>\n"; strings.Join(logged, "") != want {
		t.Errorf("the log has %q, want %q", logged, want)
	}
}

func TestMalformedMessagesEndOnlyTheirConnection(t *testing.T) {
	service := newCollector(t)
	for line, want := range map[string]string{
		"{}":                                   "does not know that request",
		"not json":                             "malformed",
		`{"begin":{"run":5}}`:                  "malformed",
		strings.Repeat(" ", control.MaxLine+1): "longer than",
	} {
		c := connect(t, service, caller)
		go func() { _, _ = io.WriteString(c.file, line+"\n") }() // the service may hang up first
		c.refuses(c.hear(), want)
	}
	deep := policy.Pattern(strings.Repeat("/d", 2000))
	for want, change := range map[string]func(*host.Snapshot){
		"not absolute": func(s *host.Snapshot) { s.Host.Workspace = "" },
		"more rules than": func(s *host.Snapshot) {
			for i := range 1500 {
				s.Files.Deny = append(s.Files.Deny, policy.Pattern(fmt.Sprint("/", i))+deep)
			}
		},
	} {
		c := connect(t, service, caller)
		c.join(caller, true, waiter)
		b := c.withKernel(c.begin(caller), policy.Files{})
		change(&b.Kernel.Snapshot)
		c.refuses(c.ask(control.Request{Begin: b}), want)
	}
	if records, _ := filepath.Glob(service.records() + "/*"); len(records) > 0 || len(service.list()) > 0 {
		t.Errorf("refused runs are left: %v", records)
	}
}

// The process here has no seccomp filter, no supervisor, and a Landlock domain that refuses no file: only the hooks hold it.
func TestTheHooksHoldTheMachinesRulesAgainstTheCaller(t *testing.T) {
	c := connect(t, newCollector(t), caller)
	if !c.Entry.Decides() && !strings.Contains(os.Getenv("ENFORCE_TEST_EXPECT"), "bpf") {
		t.Skip("needs hooks: ", c.Lacking)
	}
	_, finish := c.join(caller, true, []string{"/usr/bin/python3", "-Sc", `import ctypes, os, sys, _socket
libc, create_ruleset, restrict_self, make_block = ctypes.CDLL(None), 444, 446, 1 << 11
libc.syscall(restrict_self, libc.syscall(create_ruleset, make_block.to_bytes(8, "little"), 8, 0), 0)
os.write(3, sys.argv[1].encode())
sys.stdin.read()
libc.mount(b"x", b"/mnt", b"tmpfs", 0, 0)
for act in lambda: open("/etc/passwd", "rb"), lambda: open("/etc/group", "rb"), lambda: _socket.socket().bind(("127.0.0.1", 0)):
    try: act(); print("done")
    except PermissionError: print("refused")`})
	b := c.withKernel(c.begin(caller), policy.Files{Read: []policy.Pattern{"/etc/passwd"}})
	b.Kernel.Snapshot.Links = map[string]string{"/etc": "/elsewhere"}
	if notice := c.ask(control.Request{Begin: b}); notice.Begun == nil {
		t.Fatalf("%+v", notice)
	}
	if output := finish(); output != "refused\ndone\nrefused\n" {
		t.Errorf("output %q", output)
	}
	refused := map[string]bool{}
	for notice := c.ask(control.Request{Number: 1, Drain: true}); notice.Done == 0; notice = c.hear() {
		if d := notice.Denial; d != nil {
			refused[fmt.Sprintf("%s %s", d.Op, d.Target)] = true
		}
	}
	if !refused["read /etc/passwd"] || refused["syscall mount"] != (c.Entry == bpf.Wrapper) || !refused["listen a socket"] {
		t.Errorf("refused: %v", refused)
	}
}

// asUser runs f on a thread with that user's credentials.
func asUser(uid int, f func() error) error {
	done := make(chan error)
	thread.Disposable(func() {
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0)); errno != 0 {
			done <- errno
			return
		}
		done <- f()
	})
	return <-done
}
