package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"enforce/audit"
	"enforce/internal/lab"
	"enforce/internal/proc"
	"enforce/policy"
)

var (
	unnamedFile = action("unnamed file", func(string) error {
		fd, err := unix.Open(".", unix.O_TMPFILE|unix.O_WRONLY, 0o600)
		if errors.Is(err, unix.ENOTSUP) {
			return nil
		}
		return errors.Join(err, unix.Fchmod(fd, 0o644),
			unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", fd), unix.AT_FDCWD, "named", unix.AT_SYMLINK_FOLLOW))
	})
	ownTerminal = action("own terminal", func(string) error {
		master, slave, err := pty.Open()
		if err != nil {
			return err
		}
		peer, _, errno := unix.Syscall(unix.SYS_IOCTL, master.Fd(), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY)
		if errno != 0 {
			return errno
		}
		return errors.Join(slave.Chmod(0o600), unix.Close(int(peer)))
	})
	ownSharedMemory = action("own shared memory", func(string) error {
		id, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, 0o600)
		if err == nil {
			_, err = unix.SysvShmAttach(id, 0, 0)
		}
		return err
	})
	notDumpable = action("not dumpable", func(string) error {
		return errors.Join(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), os.WriteFile("new", nil, 0o600))
	})
)

func TestOrdinaryWork(t *testing.T) {
	inEverySetting(t, func(t *testing.T, newBench func(*testing.T) *bench) {
		for name, test := range map[string]struct {
			command []string
			want    string
		}{
			"edit":             {shell("mkdir -p a/b; echo 1 > a/b/f; sed -i s/1/2/ a/b/f; mv a c; cat c/b/f; rm -r c"), "2"},
			"umask":            {shell("umask 027; touch f; mkdir d; mkfifo p; stat -c %a f d p | xargs"), "640 750 640"},
			"ownership":        {shell(`touch f; [ "$(stat -c %u:%g f)" = "$(id -u):$(id -g)" ]`), ""},
			"file permissions": {shell("touch f; chmod 0 f; cat f 2>/dev/null || echo x 2>/dev/null > f || echo closed"), "closed"},
			"tar": {shell("mkdir s o; echo x > s/f; ln s/f s/h; ln -s f s/l; touch -h -d @1000000000 s/*; tar c s | tar x -C o;" +
				"stat -c '%h %Y' o/s/f o/s/l | xargs"), "2 1000000000 1 1000000000"},
			"exclusive create":        {shell("set -C; echo 1 > f; { echo 2 > f; } 2>/dev/null || cat f"), "1"},
			"named pipes":             {shell("mkfifo a b; echo 1 > a & echo 2 > b & cat b a | xargs"), "2 1"},
			"an interrupted open":     {shell("mkfifo p; bash -c 'trap \"echo caught; exit\" INT; (sleep 0.1; kill -INT $$) & : > p' 2>/dev/null"), "caught"},
			"standard devices":        {shell("touch /dev/null; echo a > /dev/stdout; cat <(echo b) /dev/stdin /dev/null <<< c | xargs"), "a\nb c"},
			"its own /proc":           {shell("printf mine > /proc/self/comm; cat /proc/$$/comm; grep -c ^Name /proc/thread-self/status"), "mine\n1"},
			"a program just written":  {shell("for i in $(seq 50); do cp /bin/true t$i; ./t$i; done; cp /bin/echo $TMPDIR; $TMPDIR/echo ran"), "ran"},
			"from $TMPDIR":            {shell("d=$(mktemp -d); echo 1 > $d/f; mv $d in; cat in/f"), "1"},
			"signal its own":          {shell("sleep 99 & kill $!; wait $! || echo $?"), "143"},
			"signal its group":        {shell("trap 'echo got' USR1; kill -USR1 0"), "got"},
			"no capabilities":         {shell("grep -cE '^(Cap(Eff|Prm|Amb|Inh):\t0+|NoNewPrivs:\t1)$' /proc/self/status"), "5"},
			"jobs that end meanwhile": {[]string{"sh", "-c", `for i in $(seq 200); do true & true & set -- m*.txt; [ $1 = main.txt ] || echo $1; wait; done`}, ""},
			"an unnamed file":         {unnamedFile(""), ""},
			"its own terminal":        {ownTerminal(""), ""},
			"its own shared memory":   {ownSharedMemory(""), ""},
			"not dumpable":            {notDumpable(""), ""},
		} {
			t.Run(name, func(t *testing.T) { newBench(t).works(test.command, defaults, test.want) })
		}
	})
}

func TestWiderPolicies(t *testing.T) {
	build := "cp /bin/echo ~/new/deep/echo; ~/new/deep/echo ran"
	newBench(t).works(shell("mkdir -p ~/new/deep; "+build), files(policy.Files{Write: patterns("~/new/deep")}), "ran")
	newBench(t).works(shell("mkdir -p ~/new/deep; "+build), policy.Policy{Mode: policy.FullAccess}, "ran")
	newBench(t).works(shell("cat "+thesis), files(policy.Files{ReadScope: policy.ReadSystem, Read: patterns("~/documents")}), "three years of work")
}

func TestToolchains(t *testing.T) {
	for tool, test := range map[string]struct {
		files        map[string]string
		script, want string
	}{
		"cc": {map[string]string{"project/m.c": `int puts(const char *); int main(void) { puts("built"); }`}, "cc -o m m.c; ./m", "built"},
		"python3": {nil, `python3 -c 'import multiprocessing as m
with m.Pool(2) as p, m.Manager() as g: print(p.map(abs, [-1]), g.list([2]))'`, "[1] [2]"},
		"npm": {
			map[string]string{
				".npmrc": "", "project/package.json": "{}",
				"project/dep/package.json": `{"name":"dep","version":"1.0.0"}`, "project/dep/index.js": "console.log('ran')",
			},
			`npm -s --offline pack ./dep >/dev/null; npm -s --offline install ./dep-1.0.0.tgz; node -e 'require("dep")'`, "ran",
		},
	} {
		t.Run(tool, func(t *testing.T) {
			lab.NeedTools(t, tool)
			b := newBench(t)
			b.Write(test.files)
			b.works(shell(test.script), defaults, test.want)
		})
	}
}

func newRepository(t *testing.T) *bench {
	lab.NeedTools(t, "git")
	b := newBench(t)
	b.Shell("git init -q; git add .; git commit -qm first; git branch packed; git pack-refs --all; git branch loose; git switch -qc work")
	return b
}

var commit = files(policy.Files{Git: policy.GitCommit})

func TestGitLevels(t *testing.T) {
	b := newRepository(t)
	b.works(shell("touch main.txt; git status --short; git diff; git log --format=%s; git clone -q . $TMPDIR/c"), defaults, "first")
	b.works(shell(`echo 1 > f; git add f; git commit -qm second; echo 2 > f; git stash -q; git stash pop -q; git commit -qam third
		git switch -qc mine/a HEAD~2; git cherry-pick work~1 >/dev/null; git switch -q work; git rebase -q mine/a 2>/dev/null
		git fetch -q . main:refs/remotes/self/main; git tag v1; git tag -d v1 >/dev/null; git log --format=%s | xargs`), commit, "third second first")
	if result, _ := b.run(shell("git branch doomed; git branch -D doomed"), commit); result.ExitCode != 0 {
		t.Errorf("its own branch could not be deleted: %s", result.Summary)
	}
	if result, _ := b.run(shell("git switch -q main"), commit); !strings.Contains(result.Summary, "refs/heads/main is now checked out") {
		t.Errorf("no warning of the switch: %q", result.Summary)
	}
	for script, op := range map[string]policy.Op{
		"git branch -f packed work":                                    policy.Create,
		"git branch -f loose work":                                     policy.Create,
		"git branch -f mine/a work":                                    policy.Create,
		"git tag main work":                                            policy.Create,
		"git config core.fsmonitor true":                               policy.Create,
		"git replace HEAD HEAD~1":                                      policy.Create,
		"echo x > .git/objects/info/alternates":                        policy.Create,
		"ln -s ~/documents .git/refs/heads/link":                       policy.Create,
		"rm -f $(ls -d .git/objects/??/* | head -1)":                   policy.Delete,
		"cd .git; : > packed-refs.new; mv packed-refs.new packed-refs": policy.Write,
	} {
		t.Run(script, func(t *testing.T) {
			b := newRepository(t)
			b.Shell("git commit -q --allow-empty -m second; git branch mine/a main")
			const state = "git for-each-ref; git config --local -l; git fsck 2>&1"
			before := b.Shell(state)
			result, _ := b.run(shell(script), commit)
			denials := b.Events(audit.Filter{Op: audit.Op(op), Decision: audit.Deny})
			if after := b.Shell(state); result.ExitCode == 0 || after != before || len(denials) == 0 {
				t.Errorf("exit %d, denials %v; the repository went from\n%s\nto\n%s", result.ExitCode, denials, before, after)
			}
			b.works(shell(script+" 2>/dev/null"), files(policy.Files{Git: policy.GitWrite}), "")
		})
	}
}

func TestLinkedWorktree(t *testing.T) {
	b := newRepository(t)
	b.Shell("git worktree add -q -b side ~/tree")
	b.base.Workspace = b.Home + "/tree"
	b.works(shell("echo x > f; git add f; git commit -qm side; git log -1 --format=%s"), commit, "side")
	if result, _ := b.run(shell("git update-ref refs/heads/work HEAD || echo gitdir: . > .git"), commit); result.ExitCode == 0 {
		t.Error("a linked worktree moved another branch, or repointed itself")
	}
	if got := b.Shell("git log --format=%s work; git -C ~/tree log --format=%s"); got != "first\nside\nfirst\n" {
		t.Errorf("history: %q", got)
	}
}

func TestManyRunsAtOnceLeaveNothing(t *testing.T) {
	b := newBench(t)
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		b.Must(err)
		return len(entries)
	}
	b.works(shell(":"), defaults, "") // the runtime opens its own on first use
	before := descriptors()
	var runs sync.WaitGroup
	temps := make([]string, 12)
	for i := range temps {
		runs.Go(func() {
			_, temps[i] = b.run(shell("mkdir -m0 $TMPDIR/d; sleep 99 & echo $TMPDIR; rm "+thesis+" 2>/dev/null"), defaults)
		})
	}
	runs.Wait()
	for _, temp := range temps {
		if _, err := os.Stat(temp); temp == "" || !os.IsNotExist(err) {
			t.Errorf("$TMPDIR %q: %v", temp, err)
		}
	}
	if chain, err := audit.Verify(b.Log); err != nil || chain.Events != 2+3*len(temps) {
		t.Errorf("the log has %d events: %v", chain.Events, err)
	}
	if after := descriptors(); after != before {
		t.Errorf("%d descriptors before, %d after", before, after)
	}
}

// Each of the runs may change one file of a folder that all of them can see.
func TestManyRulesAtOnceStayApart(t *testing.T) {
	const count = 200
	b := newBench(t)
	b.Shell(fmt.Sprintf("mkdir ~/all; cd ~/all; seq 0 %d | xargs touch", count-1))
	gate, open, err := os.Pipe()
	b.Must(err)
	defer gate.Close()
	var runs sync.WaitGroup
	starting := make(chan struct{}, 4)
	for i := range count {
		starting <- struct{}{}
		script := fmt.Sprintf("echo; read _; exec >&-; echo %d >> ~/all/%[1]d; ! echo %[1]d 2>/dev/null >> ~/all/%d", i, (i+1)%count)
		spec := b.spec([]string{"sh", "-c", script}, files(policy.Files{Write: patterns(policy.Pattern(fmt.Sprint("~/all/", i)))}))
		started := sync.OnceFunc(func() { <-starting })
		spec.Stdin, spec.Stdout = gate, onWrite(started)
		runs.Go(func() {
			defer started()
			if result, err := Run(t.Context(), spec); err != nil || result.ExitCode != 0 || result.Denials != 1 {
				t.Errorf("run %d: %+v, %v", i, result, err)
			}
		})
	}
	b.Await("all have started", func() bool { return len(starting) == 0 })
	if sharedService != nil {
		status, err := proc.PID(sharedService.Process.Pid).Status()
		if b.Must(err); status.Number("VmHWM", 10) > 100<<10 {
			t.Errorf("the service has taken %d kB", status.Number("VmHWM", 10))
		}
		t.Logf("the service's peak is %d kB", status.Number("VmHWM", 10))
	}
	b.Must(open.Close())
	runs.Wait()
	if got, want := b.Shell("cd ~/all; cat $(ls -v)"), b.Shell(fmt.Sprint("seq 0 ", count-1)); got != want {
		t.Errorf("the files hold %q", got)
	}
}

type onWrite func()

func (f onWrite) Write(data []byte) (int, error) {
	f()
	return len(data), nil
}
