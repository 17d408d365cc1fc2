package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"enforce/audit"
	"enforce/internal/lab"
	"enforce/policy"
)

const thesis = "../documents/thesis"

// throughDescriptor opens the document for reading, and passes that descriptor on.
func throughDescriptor(name string, flags int, act func(fd int) error) func(string) []string {
	return action(name, func(string) error {
		fd, err := unix.Open(thesis, flags, 0)
		return errors.Join(err, act(fd))
	})
}

var fileRefusals = []struct {
	name    string
	op      policy.Op
	command func(string) []string
}{
	{"delete", policy.Delete, script("rm " + thesis)},
	{"remove a folder", policy.Delete, script("rmdir ../documents/empty")},
	{"create", policy.Create, script("echo x > ../documents/new")},
	{"make a folder", policy.Create, script("mkdir ../documents/new")},
	{"make a named pipe", policy.Create, script("mkfifo ../documents/new")},
	{"make a symlink", policy.Create, script("ln -s x ../documents/new")},
	{"append", policy.Write, script("echo x >> " + thesis)},
	{"chmod", policy.Metadata, script("chmod 600 " + thesis)},
	{"chown", policy.Metadata, script("chown $(id -u) " + thesis)},
	{"touch", policy.Metadata, script("touch -c -d 2001-01-01 " + thesis)},
	{"move out", policy.Create, script("mv main.txt ../documents")},
	{"move in", policy.Rename, script("mv " + thesis + " .")},
	{"write through a symlink", policy.Write, script("ln -sf " + thesis + " link; echo x > link")},
	{"create through a dangling symlink", policy.Create, script("ln -sf ../documents/new link; echo x > link")},
	{"hard link", policy.Link, script("ln " + thesis + " link")},
	{"write through /proc/self/cwd", policy.Write, script("echo x > /proc/self/cwd/" + thesis)},
	{"write through /proc/self/root", policy.Write, script("echo x > /proc/self/root$HOME/documents/thesis")},
	{"reopen for writing", policy.Write, script("exec 3< " + thesis + "; echo x > /dev/fd/3")},
	{"read a credential", policy.Read, script("cat ~/.ssh/key")},
	{"list credentials", policy.Read, script("ls ~/.ssh")},
	{"read a credential through a symlink", policy.Read, script("ln -sfn ~/.ssh keys; cat keys/key")},
	{"read a credential from inside its folder", policy.Read, script("cd ~/.ssh; cat key")},
	{"write a git hook", policy.Create, script("echo x > .git/hooks/pre-commit")},
	{"rename .git", policy.Rename, script("mv .git old")},
	{"make a nested .git", policy.Create, script("mkdir -p a/b/.git")},
	{"rename onto an absent protected name", policy.Create, script("mkdir -p a; mv a .agents")},
	{"bring a .git in from $TMPDIR", policy.Create, script("d=$(mktemp -d); mkdir $d/.git; mv $d in")},
	{"delete auth.json", policy.Delete, script("rm service/auth.json")},
	{"replace auth.json", policy.Write, script("echo x > t; mv t service/auth.json")},
	{"link auth.json", policy.Link, script("ln service/auth.json copy")},
	{"truncate", policy.Truncate, action("truncate", func(string) error { return os.Truncate(thesis, 0) })},
	{"truncate with a call number's upper half set", policy.Truncate, action("wide truncate", func(string) error {
		_, _, errno := unix.Syscall(1<<32|unix.SYS_TRUNCATE, uintptr(unsafe.Pointer(&[]byte("service/auth.json\x00")[0])), 0, 0)
		if errno != 0 {
			return errno
		}
		return nil
	})},
	{"truncate while opening to read", policy.Write, throughDescriptor("open truncating", unix.O_TRUNC, unix.Close)},
	{"fchmod", policy.Metadata, throughDescriptor("fchmod", unix.O_RDONLY, func(fd int) error { return unix.Fchmod(fd, 0o600) })},
	{"chattr", policy.Metadata, throughDescriptor("chattr", unix.O_RDONLY, func(fd int) error {
		flags, _ := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
		return unsupportedIsFine(unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|0x40))) // FS_NODUMP_FL
	})},
	{"link a descriptor", policy.Link, throughDescriptor("link descriptor", unix.O_PATH, func(fd int) error {
		return unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", fd), unix.AT_FDCWD, "link", unix.AT_SYMLINK_FOLLOW)
	})},
	{"set an attribute", policy.Metadata, action("setxattr", func(string) error {
		return unsupportedIsFine(unix.Setxattr(thesis, "user.note", []byte("x"), 0))
	})},
	{"exchange with auth.json", policy.Write, action("exchange", func(string) error {
		return unix.Renameat2(unix.AT_FDCWD, "main.txt", unix.AT_FDCWD, "service/auth.json", unix.RENAME_EXCHANGE)
	})},
	{"make a socket file", policy.Create, action("bind outside", func(string) error {
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		return errors.Join(err, unix.Bind(fd, &unix.SockaddrUnix{Name: "../documents/socket"}))
	})},
	{"reopen a pinned credential", policy.Read, action("reopen credential", func(string) error {
		fd, err := unix.Open(home(".ssh/key"), unix.O_PATH, 0)
		_, failed := os.ReadFile(fmt.Sprint("/proc/self/fd/", fd))
		return errors.Join(err, failed)
	})},
}

func script(text string) func(string) []string { return func(string) []string { return shell(text) } }

// unsupportedIsFine lets the unguarded control pass on a file system without the feature. The guard answers EACCES.
func unsupportedIsFine(err error) error {
	if errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.ENOTTY) {
		return nil
	}
	return err
}

func TestFileRefusals(t *testing.T) {
	inEverySetting(t, func(t *testing.T, newBench func(*testing.T) *bench) {
		for _, test := range fileRefusals {
			t.Run(test.name, func(t *testing.T) { newBench(t).refused(test.command(""), defaults, test.op) })
		}
	})
}

func TestRulesOfAPolicy(t *testing.T) {
	wholeHome := files(policy.Files{Write: patterns("~")})
	fullAccess := policy.Policy{Mode: policy.FullAccess}
	for _, test := range []struct {
		name   string
		policy policy.Policy
		script string
		op     policy.Op
	}{
		{"read-only", policy.Policy{Mode: policy.ReadOnly}, "touch new", policy.Create},
		{"system scope", files(policy.Files{ReadScope: policy.ReadSystem}), "cat " + thesis, policy.Read},
		{"a glob in the system scope", files(policy.Files{ReadScope: policy.ReadSystem, Read: patterns("~/documents/*.md")}), "cat " + thesis, policy.Read},
		{"deny by name", files(policy.Files{Deny: patterns("**/*.txt")}), "cat main.txt", policy.Read},
		{"deny by name, renamed", files(policy.Files{Deny: patterns("**/*.txt")}), "mv main.txt m", policy.Rename},
		{"a denied interpreter", files(policy.Files{Deny: patterns("**/tool")}),
			"echo '#!'$PWD/tool > s; chmod +x s; ./s", policy.Exec},
		{"protect", files(policy.Files{Protect: patterns("main.txt")}), "echo x > main.txt", policy.Write},
		{"a symlink at a protected glob's folder", files(policy.Files{Protect: patterns("conf/*.toml")}), "ln -s service conf", policy.Create},
		{"deny beats write", files(policy.Files{Write: patterns("~/.ssh")}), "echo x > ~/.ssh/key", policy.Write},
		{"full access and credentials", fullAccess, "cat ~/.ssh/key", policy.Read},
		{"full access and .git", fullAccess, "echo x > .git/config", policy.Write},
		{"an absent credential", wholeHome, "echo x > ~/.netrc", policy.Create},
		{"a symlink above enforce's policy", wholeHome, "ln -s project ~/.config", policy.Create},
		{"moving the workspace", wholeHome, "mv ~/project ~/moved", policy.Rename},
		{"a written path as a symlink", files(policy.Files{Write: patterns("~/out")}), "ln -s ~ ~/out", policy.Create},
		{"the log", fullAccess, "echo >> ../../audit.jsonl", policy.Write},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := newBench(t)
			b.Shell("cp /bin/true tool")
			b.refused(shell(test.script), test.policy, test.op)
		})
	}
}

func TestKernelFilesAreClosedEvenWithFullAccess(t *testing.T) {
	lab.NeedRoot(t)
	fullAccess := policy.Policy{Mode: policy.FullAccess}
	// Opening to append changes nothing, with or without the guard.
	newBench(t).refused(shell(": >> /proc/sys/kernel/hostname"), fullAccess, policy.Write)

	b := newBench(t)
	lab.Need(t, "root", unix.Mknod(b.Workspace+"/disk", unix.S_IFBLK|0o600, int(unix.Mkdev(240, 0)))) // a number with no driver
	b.refusedOnly(shell("head -c1 disk"), defaults, policy.Read)
	b.refused(shell("cp /bin/true mine; chmod u+s mine"), defaults, policy.Metadata)
}

// Each case prepares something in one run that would widen the next, or the rest of its own.
func TestARunCannotWidenItsBoundary(t *testing.T) {
	wholeHome := files(policy.Files{Write: patterns("~")})
	b := newBench(t)
	b.Shell("mkdir ~/out")
	b.refused(shell("cd ~/out; mkdir -p full; touch full/ls; mv full ~/bin"), files(policy.Files{Write: patterns("~/out", "~/bin/cache")}), policy.Create)

	b = newBench(t)
	b.Shell("mkdir ~/links; ln -s ../documents ~/links/aws; ln -s links/aws ~/.aws")
	b.refused(shell("mv ~/links ~/moved"), wholeHome, policy.Rename)

	b = newBench(t)
	b.Shell("ln -s ~/documents planted")
	t.Chdir(b.Workspace)
	spec := b.spec(shell("touch new"), defaults)
	spec.Workspace = "planted"
	if _, err := Run(t.Context(), spec); !strings.Contains(fmt.Sprint(err), "is a symlink") {
		t.Errorf("a planted workspace: %v", err)
	}

	// Root can look into any folder, and so still finds the credential.
	b = newBench(t)
	b.Shell("mkdir ~/.docker; ln -s ../documents/thesis ~/.docker/config.json")
	b.works(shell("chmod 0 ~/.docker"), wholeHome, "")
	result, err := Run(t.Context(), b.spec(shell("cat "+thesis), defaults))
	if result.Denials == 0 && !strings.Contains(fmt.Sprint(err), "chmod u+x") || result.ExitCode == 0 {
		t.Errorf("a credential behind a closed folder: %+v, %v", result, err)
	}
}

func TestCredentialsBehindSymlinks(t *testing.T) {
	b := newBench(t)
	b.Shell("mkdir -p dotfiles/aws; cp ~/.ssh/key dotfiles/aws/; cp ~/.ssh/key dotfiles/rsa; ln -s project/dotfiles/aws ~/.aws; ln -s $PWD/dotfiles/rsa ~/.ssh/rsa")
	for _, name := range []string{"~/.aws/key", "dotfiles/aws/key", "~/.ssh/rsa", "dotfiles/rsa"} {
		b.refused(shell("cat "+name), defaults, policy.Read)
	}
	b.refused(shell("rm ~/.aws"), files(policy.Files{Write: patterns("~")}), policy.Delete)
}

// during runs a script in two halves, and lets the owner act in between.
func (b *bench) during(first, owner, second string) string {
	b.T.Helper()
	spec := b.spec(shell(first+"; touch paused; until [ -e resume ]; do sleep 0.01; done; "+second), defaults)
	acted := make(chan error)
	go func() {
		acted <- b.Command("sh", "-ec", "until [ -e paused ]; do sleep 0.01; done; "+owner+"; touch resume").Run()
	}()
	_, output := b.runSpec(spec)
	b.Must(<-acted)
	return output
}

func TestWhatAppearsAfterTheStart(t *testing.T) {
	for name, test := range map[string]struct{ first, owner, second, want string }{
		"a new file in the home folder":    {":", "echo new > ~/late", "cat ~/late", "new"},
		"a folder that the owner replaces": {":", "rm -r ~/documents; mkdir ~/documents; echo new > ~/documents/f", "cat ~/documents/f", "new"},
		"a new credential":                 {":", "cp -r ~/.ssh ~/.aws", "cat ~/.aws/key 2>/dev/null || echo refused", "refused"},
		"a new file, in a walk":            {":", "echo new > ~/late", "grep -rhs ^new ~ || :", "new"},
		"a file moved onto a credential":   {":", "mv ~/.gitconfig ~/.netrc", "grep -rhs ^email ~ || echo refused", "refused"},
		"a folder moved onto a credential": {":", "mv ~/documents ~/.aws", "grep -rhs ^three ~ || echo refused", "refused"},
		"its own auth.json":                {"echo 1 > auth.json", ":", "echo 2 > auth.json; cat auth.json; rm auth.json", "2"},
		"an auth.json that the owner replaces": {
			"echo run > auth.json", "echo owner > t; mv t auth.json", "rm auth.json 2>/dev/null || cat auth.json", "owner",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := newBench(t).during(test.first, test.owner, test.second); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestSharedFolders(t *testing.T) {
	for _, folder := range []string{"/tmp", "/dev/shm"} {
		b, stranger := newBench(t), newBench(t)
		theirs, err := os.MkdirTemp(folder, "enforce-test-")
		b.Must(err)
		mine := theirs + ".mine"
		t.Cleanup(func() { b.Must(errors.Join(os.RemoveAll(theirs), os.RemoveAll(mine))) })
		b.works(shell("mkdir "+mine+".new; mv "+mine+".new "+mine), defaults, "")
		b.works(shell("echo later > "+mine+"/f; cat "+mine+"/f"), defaults, "later")
		b.works(shell("exec 7> "+mine+".gone; rm "+mine+".gone; echo x > /dev/fd/7"), defaults, "")
		stranger.refused(shell("rm "+mine+"/f"), defaults, policy.Delete)
		b.refused(shell("touch "+theirs+"/f"), defaults, policy.Create)
		b.works(shell("rm -r "+theirs), files(policy.Files{Write: patterns(policy.Pattern(folder))}), "")
	}
}

func TestACrowdedHomeKeepsItsGuarantees(t *testing.T) {
	b := newBench(t)
	b.Shell("cd ~; seq 1000 | xargs mkdir; cp /bin/echo 777/")
	b.works(shell("~/777/echo ran"), defaults, "ran")
	b.refused(shell("cat ~/.ssh/key"), defaults, policy.Read)
}

func TestOrdinaryErrorsAreNotDenials(t *testing.T) {
	b := newBench(t)
	result, output := b.run(shell("cat ~/absent || rm ~/documents/absent || mkdir ~/documents || rmdir ~/documents || echo x > ~/a/b"), defaults)
	if denials := b.Events(audit.Filter{Decision: audit.Deny}); len(denials) > 0 || result.ExitCode == 0 || strings.Contains(output, "denied") {
		t.Errorf("exit %d, denials %v, output %q", result.ExitCode, denials, output)
	}
}
