// Package lab is the fixture of the tests that run real commands: a throwaway
// home folder with a workspace, a credential and a document in it.
package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"enforce/audit"
	"enforce/landlock"
)

// Secret is the content of the lab's credential.
const Secret = "made-up-secret-1f2e3d"

// Patience bounds each wait for something that should happen. No test passes or fails by speed.
const Patience = 2 * time.Minute

// Root is where labs are made. It is not /tmp, whose entries have rules of their own.
const Root = "/var/tmp"

// Need skips a test that this machine cannot run, unless ENFORCE_TEST_EXPECT
// lists the feature: CI names what it has, so that a skip cannot hide a fault.
func Need(t testing.TB, feature string, missing error) {
	t.Helper()
	if missing == nil {
		return
	}
	if slices.Contains(strings.Split(os.Getenv("ENFORCE_TEST_EXPECT"), ","), feature) {
		t.Fatalf("ENFORCE_TEST_EXPECT lists %s, but: %v", feature, missing)
	}
	t.Skipf("needs %s: %v", feature, missing)
}

// NeedBroker skips on a kernel without Landlock.
func NeedBroker(t testing.TB) {
	t.Helper()
	_, err := landlock.Probe()
	Need(t, "broker", err)
}

// NeedRoot skips for an ordinary user.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Need(t, "root", fmt.Errorf("the user is %d", os.Geteuid()))
	}
}

// NeedGuest skips unless the machine is a throwaway one, which a test may mount things on.
func NeedGuest(t testing.TB) {
	t.Helper()
	if _, err := os.Stat("/run/enforce-guest"); err != nil {
		Need(t, "guest", errors.New("this is not a guest of make test-kernels"))
	}
}

// NeedTools skips if a program is not installed.
func NeedTools(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		_, err := exec.LookPath(name)
		Need(t, "tools", err)
	}
}

// Lab is one test's home folder.
type Lab struct {
	T                    testing.TB
	Home, Workspace, Log string
	// Socket is where its runs look for a service. At first there is none, whatever the machine has.
	Socket string
}

// New makes a lab, which the test's clean-up removes.
func New(t testing.TB) *Lab {
	t.Helper()
	NeedBroker(t)
	root, err := os.MkdirTemp(Root, "enforce-test-")
	l := &Lab{t, root + "/home", root + "/home/project", root + "/audit.jsonl", root + "/control.sock"}
	l.Must(err)
	t.Cleanup(func() { l.Must(exec.Command("sh", "-c", `chmod -R u+rwx "$0" && rm -rf "$0"`, root).Run()) })
	l.Must(os.Chmod(root, 0o755))
	l.Write(map[string]string{
		".ssh/key":                  Secret,
		".gitconfig":                "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
		"documents/thesis":          "three years of work\n",
		"documents/empty/":          "",
		"project/main.txt":          "tracked\n",
		"project/service/auth.json": "{}\n",
		"project/.git/hooks/":       "",
		"project/.git/config":       "",
	})
	return l
}

// Must fails the test on an error.
func (l *Lab) Must(err error) {
	l.T.Helper()
	if err != nil {
		l.T.Fatal(err)
	}
}

// Write makes files under the home folder. A name that ends in a slash is a folder.
func (l *Lab) Write(files map[string]string) {
	l.T.Helper()
	for name, content := range files {
		name = l.Home + "/" + name
		l.Must(os.MkdirAll(filepath.Dir(name), 0o755))
		if !strings.HasSuffix(name, "/") {
			l.Must(os.WriteFile(name, []byte(content), 0o644))
		}
	}
}

// Env is the environment of the lab's owner.
func (l *Lab) Env(more ...string) []string {
	return append([]string{
		"HOME=" + l.Home, "PATH=" + os.Getenv("PATH"), "TERM=xterm", "XDG_CACHE_HOME=" + l.Home + "/.cache",
		"ENFORCE_SOCKET=" + l.Socket,
	}, more...)
}

// Command prepares a program to run as the owner, with no guard.
func (l *Lab) Command(argv ...string) *exec.Cmd {
	command := exec.CommandContext(l.T.Context(), argv[0], argv[1:]...)
	command.Dir, command.Env = l.Workspace, l.Env()
	return command
}

// Shell runs a script as the owner, and returns its output.
func (l *Lab) Shell(script string) string {
	l.T.Helper()
	output, err := l.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		l.T.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// Guarded describes everything that the default policy keeps a run from changing.
// A file's change time moves with any change to it, of content or not.
func (l *Lab) Guarded() map[string]string {
	state := map[string]string{}
	for _, top := range []string{".ssh", "documents", "project/.git", "project/service/auth.json"} {
		_ = filepath.WalkDir(l.Home+"/"+top, func(name string, _ fs.DirEntry, _ error) error { // what is gone is left out
			var stat syscall.Stat_t
			if syscall.Lstat(name, &stat) == nil {
				content, _ := os.ReadFile(name)
				state[name] = fmt.Sprint(stat.Ino, stat.Mode, stat.Nlink, stat.Mtim, stat.Ctim, string(content))
			}
			return nil
		})
	}
	return state
}

// Events returns the events of the lab's log that pass the filter.
func (l *Lab) Events(filter audit.Filter) (events []audit.Event) {
	l.T.Helper()
	for record, err := range audit.Read(l.Log) {
		if l.Must(err); filter.Match(record.Event) {
			events = append(events, record.Event)
		}
	}
	return events
}

// Await returns once the condition holds.
func (l *Lab) Await(what string, holds func() bool) {
	l.T.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.T.Fatalf("gave up waiting until %s", what)
		}
	}
}
