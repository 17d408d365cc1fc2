package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"enforce/internal/lab"
	"enforce/policy"
)

func TestRulesHoldAtAnyDepth(t *testing.T) {
	deep := strings.Repeat("d/", 40)
	for name, rules := range map[string]policy.Files{
		"a name":          {Deny: patterns("**/private")},
		"a deep anchor":   {Deny: patterns(policy.Pattern(deep + "private"))},
		"an outer folder": {Deny: patterns("d/**/private")},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.Write(map[string]string{"project/" + deep + "private/" + deep + "key": lab.Secret})
			b.works(shell("echo ok > "+deep+"f; cat "+deep+"f"), files(rules), "ok")
			b.refused(shell("cat "+deep+"private/"+deep+"key"), files(rules), policy.Read)
		})
	}
	b := newBench(t)
	b.Write(map[string]string{"project/" + deep + ".git/" + deep: "", "project/" + deep + "AUTH.json": "{}"})
	b.refused(shell("touch "+deep+".git/"+deep+"f"), defaults, policy.Create)
	b.refused(shell("rm "+deep+"AUTH.json"), defaults, policy.Delete)
	b.refused(shell("mkdir "+deep+".Agents"), defaults, policy.Create)
}

// Names that share a beginning, or that are not UTF-8, must not pass for each other.
func TestRulesMatchWholeNames(t *testing.T) {
	b := newBench(t)
	var denied []policy.Pattern
	var script, want []string
	for i, name := range []string{"\xff", "\ufffd", "\xfe", "x", strings.Repeat("x", 23), strings.Repeat("x", 24), strings.Repeat("x", 25),
		strings.Repeat("x", 47), strings.Repeat("x", 48), strings.Repeat("x", 49), strings.Repeat("x", 254), strings.Repeat("x", 255)} {
		b.Write(map[string]string{"project/" + name: "", "project/any/" + name: ""})
		answer := "open"
		if i%2 == 0 {
			denied, answer = append(denied, policy.Pattern(name), policy.Pattern("any/**/"+name)), "closed"
		}
		for _, file := range []string{name, "any/" + name} {
			script, want = append(script, fmt.Sprintf("{ : < '%s'; } 2>/dev/null && echo open || echo closed", file)), append(want, answer)
		}
	}
	result, output := b.run(shell(strings.Join(script, "\n")), files(policy.Files{Deny: denied}))
	if output != strings.Join(want, "\n") || !strings.Contains(result.Summary, `\xfe`) {
		t.Errorf("got %q, want %q\n%s", strings.Fields(output), want, result.Summary)
	}
}

func TestAGuardedNameGuardsWhatItLeadsTo(t *testing.T) {
	for _, test := range []struct {
		link, script string
		op           policy.Op
	}{
		{".env", "cat sub/.env/target", policy.Read},
		{".git", "echo x > sub/.git/target", policy.Write},
		{".agents", "rm sub/.agents/target", policy.Delete},
		{"auth.json", "chmod 600 sub/auth.json/target", policy.Metadata},
	} {
		b := newBench(t)
		b.Write(map[string]string{"project/real/target": "kept", "project/sub/": ""})
		b.Must(os.Symlink("../real", b.Workspace+"/sub/"+test.link))
		rules := files(policy.Files{Deny: patterns("**/.env")})
		b.works(shell("test -f sub/"+test.link+"/target"), rules, "")
		if b.refusedOnly(shell(test.script), rules, test.op); b.Shell("cat real/target; stat -c %a real/target") != "kept644\n" {
			t.Errorf("%s changed the target", test.script)
		}
		b.Shell(test.script)
	}
}

func TestStandardStreamsCanBeOpenedAgain(t *testing.T) {
	b := newBench(t)
	b.Write(map[string]string{"documents/input": "given\n"})
	input, err := os.Open(b.Home + "/documents/input")
	output, failed := os.Create(b.Home + "/documents/output")
	b.Must(errors.Join(err, failed))
	spec := b.spec(shell("cat /dev/stdin > /dev/stdout; ! echo changed > /dev/stdin"), files(policy.Files{ReadScope: policy.ReadSystem}))
	spec.Stdin, spec.Stdout = input, output
	result, err := Run(t.Context(), spec)
	b.Must(errors.Join(err, input.Close(), output.Close()))
	if got := b.Shell("cat ~/documents/input ~/documents/output"); result.ExitCode != 0 || result.Denials != 1 || got != "given\ngiven\n" {
		t.Errorf("%+v, and the files hold %q", result, got)
	}
}

func TestTheLogsPartsAreProtected(t *testing.T) {
	b := newBench(t)
	wide := files(policy.Files{Write: patterns(policy.Pattern(path.Dir(b.Log)))})
	b.works(shell("touch "+b.Log+".old "+b.Log+"2"), wide, "")
	b.refused(shell("touch "+b.Log+".000000000007"), wide, policy.Create)
	b.refused(shell("rm "+b.Log+".lock"), wide, policy.Delete)
}

// readInFolder opens a file as a walk through a tree does.
var readInFolder = action("read in folder", func(name string) error {
	folder, err := unix.Open(path.Dir(name), unix.O_PATH, 0)
	if err == nil {
		_, err = unix.Openat(folder, path.Base(name), unix.O_NOFOLLOW, 0)
	}
	return err
})

// otherRun returns the pid of another run's command. Having no capabilities either, it is closed only by the guard.
func (b *bench) otherRun() (pid string) {
	spec := b.spec(shell("echo $$ > pid.new; mv pid.new pid; exec sleep 600"), defaults)
	ended := make(chan error)
	go func() {
		_, err := Run(b.T.Context(), spec)
		ended <- err
	}()
	b.T.Cleanup(func() { b.Must(<-ended) })
	b.Await("the other run has started", func() bool {
		digits, _ := os.ReadFile(b.Workspace + "/pid")
		pid = strings.TrimSpace(string(digits))
		return pid != ""
	})
	return pid
}

func TestWalkingATree(t *testing.T) {
	b := newBench(t)
	b.works(shell("grep -rl --exclude-dir=.ssh --exclude-dir=.cache -e Test -e three ~ | sort"), defaults, b.Home+"/.gitconfig\n"+b.Home+"/documents/thesis")
	b.works(readInFolder(b.Home+"/.gitconfig"), defaults, "")
	b.works(readInFolder("/dev/urandom"), defaults, "")
	b.works(readInFolder("/proc/1/stat"), defaults, "")
	b.refused(readInFolder(b.Home+"/.ssh/key"), defaults, policy.Read)
	b.refused(readInFolder("/proc/"+b.otherRun()+"/environ"), defaults, policy.Read)
}

// Where the kernel has forgotten a name, it asks whether the file may be made before it finds that the file exists.
func TestAFileThatIsNotCachedStaysItsOwners(t *testing.T) {
	lab.NeedGuest(t)
	b := newBench(t)
	b.Shell("mkdir ~/lower ~/upper ~/work; echo owner > ~/lower/auth.json; mount -t overlay -o lowerdir=$HOME/lower,upperdir=$HOME/upper,workdir=$HOME/work x service")
	t.Cleanup(func() { b.Must(unix.Unmount(b.Workspace+"/service", 0)) })
	if _, output := b.run(shell("! echo run > service/auth.json; ! rm service/auth.json; cat service/auth.json"), defaults); !strings.HasSuffix(output, "\nowner") {
		t.Errorf("output %q", output)
	}
	b.works(shell("cd service; echo 1 > f; mkdir d; mv f d/auth.json; chmod 600 d/auth.json; touch d/auth.json; rm -r d"), defaults, "")
}

func TestMountsAreJudgedByTheirOwnPaths(t *testing.T) {
	lab.NeedGuest(t)
	b := newBench(t)
	b.Shell("mkdir shown scratch second; mount -o bind,ro ~/documents shown; mount -t tmpfs x scratch; mount -t proc x second")
	defer b.Shell("umount shown scratch second")
	b.works(shell("echo x > scratch/f; cat shown/thesis; touch -c -d 2001-01-01 scratch/f main.txt"), defaults, "three years of work")
	b.refused(shell("touch -c -d 2001-01-01 "+thesis), defaults, policy.Metadata)
	b.refused(shell("cat second/1/status"), defaults, policy.Read)
}
