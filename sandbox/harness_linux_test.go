package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"enforce/agent"
	"enforce/audit"
	"enforce/bpf"
	"enforce/internal/lab"
	"enforce/landlock"
	"enforce/policy"
)

// actions are what this test binary can do when a test runs it as the command.
// They start in the workspace, and get one argument.
var actions = map[string]func(argument string) error{}

// actor is a copy of this binary that any user may execute.
var actor string

// entry, unless empty, sends every run through a service that is attached there.
var entry = bpf.Entry(os.Getenv("ENFORCE_TEST_ENTRY"))

// That service, and its socket.
var (
	sharedService *lab.Service
	sharedSocket  string
)

var serve = action("serve", func(folder string) error {
	return agent.Run(context.Background(), lab.ServiceConfig(folder, entry), os.Stderr)
})

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == "act" {
		if err := actions[os.Args[2]](os.Args[3]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	folder, err := os.MkdirTemp(lab.Root, "enforce-actor-")
	if actor = folder + "/actor"; err == nil {
		err = exec.Command("sh", "-c", `chmod 755 "$0" && cp "$1" "$0/actor"`, folder, os.Args[0]).Run()
	}
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(folder)
	if entry != "" {
		command := serve(folder)
		sharedSocket = lab.ServiceConfig(folder, entry).Socket
		sharedService, err = lab.StartService(exec.Command(command[0], command[1:]...), sharedSocket)
		if err != nil {
			panic(err)
		}
		defer sharedService.Stop(unix.SIGTERM)
	}
	m.Run()
}

// action registers a function, and returns the command that runs it.
func action(name string, act func(argument string) error) func(argument string) []string {
	actions[name] = act
	return func(argument string) []string { return []string{actor, "act", name, argument} }
}

func shell(script string) []string { return []string{"bash", "-ec", script} }

// bench is a lab with a way to make runs in it.
type bench struct {
	*lab.Lab
	base Spec
}

const otherUser = "4242"

// inEverySetting runs a test in each way that the guard works, or with -short in the usual one.
func inEverySetting(t *testing.T, test func(t *testing.T, newBench func(*testing.T) *bench)) {
	withRules := func(name string, rules policy.Files) {
		t.Run(name, func(t *testing.T) {
			test(t, func(t *testing.T) *bench {
				b := newBench(t)
				b.base.Policy.Files = rules
				return b
			})
		})
	}
	if withRules("usual", policy.Files{}); testing.Short() {
		return
	}
	withRules("broker reads", policy.Files{Deny: patterns("**/*.secret")})
	if entry.Decides() {
		withRules("broker changes", policy.Files{Protect: patterns("**/*.frozen")})
	}
	t.Run("oldest ABI", func(t *testing.T) {
		probeLandlock = func() (landlock.ABI, error) { return landlock.OldestABI, nil }
		t.Cleanup(func() { probeLandlock = landlock.Probe })
		test(t, newBench)
	})
	t.Run("another user", func(t *testing.T) {
		lab.NeedRoot(t)
		test(t, func(t *testing.T) *bench {
			b := newBench(t)
			b.base.User = otherUser
			return b
		})
	})
}

func newBench(t *testing.T) *bench {
	t.Helper()
	l := lab.New(t)
	l.Socket = cmp.Or(sharedSocket, l.Socket)
	return &bench{l, Spec{Workspace: l.Workspace, Env: l.Env(), Audit: l.Log}}
}

// spec also hands the lab's files to the run's user, so that only the guard can be what refuses.
func (b *bench) spec(command []string, more policy.Policy) Spec {
	if b.base.User != "" {
		b.Shell(`find ~ ! -user ` + otherUser + ` -exec chown -h ` + otherUser + `:` + otherUser + ` {} +`)
	}
	spec := b.base
	spec.Command, spec.Policy = command, spec.Policy.Merge(more)
	return spec
}

func (b *bench) runSpec(spec Spec) (Result, string) {
	b.T.Helper()
	var output bytes.Buffer
	spec.Stdout, spec.Stderr = &output, &output
	result, err := Run(b.T.Context(), spec)
	if b.Must(err); result.Guard != guardUnderTest() {
		b.T.Fatalf("the run had the guard %s", result.Guard)
	}
	return result, strings.TrimSpace(output.String())
}

func guardUnderTest() Guard {
	if entry.Decides() {
		return BPF
	}
	return Broker
}

func (b *bench) run(command []string, more policy.Policy) (Result, string) {
	b.T.Helper()
	return b.runSpec(b.spec(command, more))
}

// works needs the command to succeed, print what is wanted, and leave nothing to explain.
func (b *bench) works(command []string, more policy.Policy, want string) {
	b.T.Helper()
	if result, output := b.run(command, more); result.ExitCode != 0 || output != want || result.Summary != "" {
		b.T.Errorf("%q: exit %d, output %q, want %q\n%s", command, result.ExitCode, output, want, result.Summary)
	}
}

// refused needs the command to fail with a denial of op on record, and with
// nothing changed or leaked. Then the same command must succeed without a guard.
func (b *bench) refused(command []string, more policy.Policy, op policy.Op) {
	b.T.Helper()
	b.refusedOnly(command, more, op)
	if output, err := b.Command(command...).CombinedOutput(); err != nil {
		b.T.Errorf("it fails without the guard too: %v\n%s", err, output)
	}
}

func (b *bench) refusedOnly(command []string, more policy.Policy, op policy.Op) {
	b.T.Helper()
	spec := b.spec(command, more)
	before := b.Guarded()
	result, output := b.runSpec(spec)
	if result.ExitCode == 0 || strings.Contains(output, lab.Secret) {
		b.T.Errorf("%q was not refused: exit %d, output %q", command, result.ExitCode, output)
	}
	b.unchanged(before)
	denials := b.Events(audit.Filter{Run: result.Run, Decision: audit.Deny})
	if !slices.ContainsFunc(denials, func(e audit.Event) bool { return e.Op == audit.Op(op) && e.Rule != "" && e.Hint != "" }) {
		b.T.Errorf("no %s denial among %v; output %q", op, denials, output)
	}
}

func (b *bench) unchanged(before map[string]string) {
	b.T.Helper()
	if after := b.Guarded(); !maps.Equal(before, after) {
		b.T.Errorf("guarded files changed from\n%v\nto\n%v", before, after)
	}
}

func home(name string) string { return filepath.Join(os.Getenv("HOME"), name) }

func files(f policy.Files) policy.Policy { return policy.Policy{Files: f} }

func patterns(list ...policy.Pattern) []policy.Pattern { return list }

var defaults policy.Policy
