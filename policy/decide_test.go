package policy_test

import (
	"slices"
	"strings"
	"testing"

	. "enforce/policy"
)

const fullAccess = "mode = 'danger-full-access'\n"

func TestModesAndFileRules(t *testing.T) {
	for name, c := range map[string]struct{ source, table string }{
		"default": {"", `
			allow read,exec file /home/me/notes
			allow change file /ws/a/b workspace
			allow change file /tmp/run/x
			allow change file /home/me/.cache/enforce/ws/go/x
			deny change file /home/me/.cache/enforce/other/x protected
			deny change file /home/me/notes outside the workspace
			deny change file /ws2/a outside the workspace
			deny delete,rename folder /ws
			deny delete,rename folder /tmp/run`},
		"read-only": {"mode = 'read-only'\nfiles.write = ['out']", `
			allow read,exec file /ws/a
			deny change file /ws/a mode: read-only
			deny change file /tmp/new mode: read-only
			allow change file /ws/out/a write: out`},
		"full access": {fullAccess, `
			allow read,change file /home/me/notes
			allow change file /tmp/theirs`},
		"system scope": {"files = {read_scope = 'system', read = ['/data/*.csv'], write = ['~/out']}", `
			allow read,exec file /usr/bin/env read_scope: system
			allow read file /etc/hosts
			allow read file /ws/a
			allow read file /tmp/run/a
			allow read file /home/me/out/a
			allow read file /data/a.csv read: /data/*.csv
			deny change file /data/a.csv
			deny read file /data/a.txt
			deny read,exec file /home/me/notes read_scope: system
			deny read file /tmp/theirs`},
		"write": {"files.write = ['~/notes', '/srv/a/b', '../sibling']", `
			allow change file /home/me/notes/a write: ~/notes
			deny change file /home/me/notes2
			allow change file /sibling/a
			allow create folder /srv/a
			deny create file /srv/a
			deny create symlink /home/me/notes`},
		"deny and protect beat every allow": {fullAccess + "[files]\nread = ['.env']\nwrite = ['.env', 'a.lock', 'vendor/x']\n" +
			"deny = ['**/.env']\nprotect = ['**/*.lock', 'vendor']", `
			deny read,exec,change file /ws/.env deny: **/.env
			deny read,change file /ws/a/b/.env/inside deny
			allow read,change file /ws/.envrc
			allow read,change file /elsewhere/.env
			allow read file /ws/a.lock
			deny change file /ws/a.lock protect: **/*.lock
			deny change file /ws/vendor/x protect: vendor`},
	} {
		t.Run(name, func(t *testing.T) { check(t, compile(t, c.source), facts{"/tmp/theirs": Foreign}, c.table) })
	}
}

func TestEveryMode(t *testing.T) {
	known := facts{
		"/ws/auth.json": Foreign, "/srv/hub_settings.json": Foreign, "/tmp/a": FromWorkspace, "/tmp/a/auth.json": FromWorkspace,
		"/proc/7": FromRun, "/proc/1": Foreign, "/dev/pts/3": FromRun, "/dev/pts/4": Foreign,
	}
	for _, source := range []string{"", "mode = 'read-only'", fullAccess, "files.write = ['/', '~/.ssh', '.git', '.agents']"} {
		t.Run(source, func(t *testing.T) {
			rules := compile(t, source)
			for _, store := range []string{
				".ssh", ".ssh/id_ed25519", ".hermes/agy_profiles/a", ".astracode/secrets/a", ".aws/credentials", ".gnupg/a", ".netrc",
				".git-credentials", ".config/gcloud/a", ".npmrc", ".mozilla/a", ".codex/auth.json", ".local/state/enforce/vault/a",
			} {
				check(t, rules, known, "deny read,exec,change file /home/me/"+store+" credentials: ~/")
			}
			check(t, rules, known, `
				allow read file /home/me/.sshfs
				allow read file /ws/.git/config
				deny change file /ws/.git/hooks/pre-commit protected: .git
				deny create folder /ws/a/b/.git protected: .git
				deny create folder /ws/a/.GIT protected: .git
				deny change file /ws/a/.astracode/x protected: .astracode
				deny change file /ws/.agents protected: .agents
				deny change file /etc/enforce/policy.toml protected: enforce
				deny change file /home/me/.config/enforce/policy.toml protected: enforce
				deny change file /ws/log/audit.jsonl protected: enforce
				deny change file /ws/log/audit.jsonl.lock protected: enforce
				deny change file /ws/log/audit.jsonl.000000000042 protected: enforce
				allow read file /ws/auth.json
				deny change file /ws/auth.json protected: auth.json
				deny change file /tmp/a/auth.json protected: auth.json
				deny change file /srv/hub_settings.json protected: hub_settings.json
				allow read,write char /dev/null
				allow read,write char /dev/tty
				deny delete,rename,metadata char /dev/null
				allow read,write char /dev/pts/3
				deny read,write char /dev/pts/4
				deny read,write char /dev/mem
				deny read,write block /dev/sda system
				deny read,write block /ws/disk system
				deny create file /dev/new system
				allow read file /proc/sys/kernel/hostname
				deny change file /proc/sys/kernel/hostname system
				deny change file /sys/power/state system
				allow read file /proc/1/status
				allow read file /proc/1/task/1/stat
				deny read file /proc/1/environ processes
				deny read file /proc/1/task/1/environ processes
				deny read,write file /proc/1/mem processes
				deny write file /proc/1/oom_score_adj processes
				allow read file /proc/7/environ
				allow write file /proc/7/oom_score_adj`)
			equal(t, "own signal", rules.Decide(Request{Op: Signal, Own: true}, known).Allowed, true)
			equal(t, "signal", rules.Decide(Request{Op: Signal}, known).Allowed, false)
			equal(t, "system call", rules.Decide(Request{Op: Syscall}, known).Allowed, false)
		})
	}
}

func TestCredentialsAreFollowed(t *testing.T) {
	rules := compile(t, fullAccess, with(links{
		"/home/me/.aws": "/ws/dotfiles/aws", "/home/me/.ssh/id": "/keys/id", "/home/me/.netrc": "/dev/null", "/home/me/.docker": "/data/docker",
	}), func(h *Host) {
		env := map[string]string{"XDG_CONFIG_HOME": "/xdg", "KUBECONFIG": "/k/a:/k/b"}
		h.OtherHomes, h.Getenv = []string{"/root"}, func(name string) string { return env[name] }
	})
	check(t, rules, facts{"/ws/dotfiles/aws": Foreign}, `
		deny read,change file /ws/dotfiles/aws/credentials credentials: ~/.aws
		deny rename folder /ws/dotfiles credentials: ~/.aws
		allow read,change file /ws/dotfiles/vimrc
		deny read file /keys/id credentials: ~/.ssh
		allow read,write char /dev/null
		deny delete,rename symlink /home/me/.docker credentials
		deny create symlink /home/me/.hermes credentials
		allow create folder /home/me/.hermes
		deny read file /root/.ssh/id credentials: /root/.ssh
		deny read file /xdg/gh/hosts.yml credentials
		deny read file /home/me/.config/gh/hosts.yml credentials
		deny read file /k/b credentials`)
}

func TestProtectedNamesAreExact(t *testing.T) {
	check(t, compile(t, ""), facts{"/ws/own/auth.json": FromRun}, `
		allow change file /ws/.gitignore
		allow change file /ws/.github/ci.yml
		allow change file /ws/oauth.json
		allow change file /ws/own/auth.json
		allow change file /ws/log/other
		allow change file /tmp/run/clone/.git/config`)
	d := compile(t, "").Decide(Request{Op: Create, Path: "/ws/auth.json"}, facts{})
	equal(t, "a new auth.json", []any{d.Allowed, d.Remember}, []any{true, FromRun})
}

func TestFileSystemThatIgnoresCase(t *testing.T) {
	const source = "files = {deny = ['**/.env'], protect = ['Makefile']}"
	check(t, compile(t, source), nil, "allow read file /ws/.ENV\nallow write file /ws/makefile")
	check(t, compile(t, source, func(h *Host) { h.IgnoreCase = true }), nil, "deny read file /ws/.ENV\ndeny write file /ws/makefile")
}

func TestSharedFolders(t *testing.T) {
	for _, shared := range []string{"/tmp", "/dev/shm"} {
		known := facts{shared + "/ours": FromWorkspace, shared + "/theirs": Foreign}
		check(t, compile(t, ""), known, strings.ReplaceAll(`
			allow create file @/new
			allow change file @/ours
			allow change file @/ours/deep/a
			allow read file @/theirs
			deny change file @/theirs shared folder
			deny create file @/theirs/new shared folder
			deny metadata,delete folder @`, "@", shared))
		check(t, compile(t, "files.write = ['"+shared+"']"), known, "allow change file "+shared+"/theirs")
		check(t, compile(t, "files.read_scope = 'system'"), known, "allow read file "+shared+"/ours/a\ndeny read file "+shared+"/theirs")
		equal(t, "origin", compile(t, "").Decide(Request{Op: Create, Path: shared + "/new"}, known).Remember, FromWorkspace)
	}
}

func TestDevicesNeedARule(t *testing.T) {
	for source, table := range map[string]string{
		"":                           "deny read,write char /dev/kvm",
		"files.write = ['/']":        "deny read,write char /dev/kvm",
		"files.read = ['/dev/kvm']":  "allow read char /dev/kvm\ndeny write char /dev/kvm",
		"files.write = ['/dev/kv*']": "allow read,write char /dev/kvm\ndeny delete char /dev/kvm",
		"files.write = ['/dev/sda']": "deny read,write block /dev/sda",
		fullAccess:                   "allow read,write char /dev/kvm\ndeny read char /dev/input/event0",
	} {
		check(t, compile(t, source), nil, table)
	}
}

func TestGitCommit(t *testing.T) {
	known := facts{
		"/ws/.git/objects/aa/old": Foreign, "/ws/.git/objects/aa/tmp": FromRun, "refs/heads/packed": Foreign,
		"/ws/.git/refs/heads/main": Foreign, "/ws/.git/refs/heads/other": Foreign, "/ws/.git/refs/heads/mine": FromRun,
	}
	check(t, compile(t, "files.git = 'commit'"), known, strings.ReplaceAll(`
		allow create,write,rename,delete file @/index.lock
		allow write file @/index
		allow write file @/HEAD
		deny delete,rename file @/HEAD
		allow write file @/COMMIT_EDITMSG
		allow create,delete folder @/rebase-merge
		allow write file @/rebase-merge/done
		allow write file @/refs/stash
		allow write file @/FETCH_HEAD
		allow write file @/refs/remotes/origin/main
		allow create file @/objects/aa/new
		allow change file @/objects/aa/tmp
		deny write,delete,rename,truncate,metadata file @/objects/aa/old
		deny create symlink @/objects/aa/new
		deny rename folder @/objects/aa
		deny change file @/objects/info/alternates
		allow write file @/refs/heads/main
		allow create file @/refs/heads/main.lock
		allow write file @/logs/refs/heads/main
		deny delete,rename,link file @/refs/heads/main
		allow create file @/refs/heads/new
		allow write,delete file @/refs/heads/mine
		deny change file @/refs/heads/other
		deny change file @/logs/refs/heads/other
		deny create file @/refs/heads/packed
		deny create folder @/refs/heads/packed
		allow create file @/refs/tags/v1
		deny create file @/refs/tags/main
		allow create,delete file @/packed-refs.lock
		deny change file @/packed-refs
		deny change file @/refs/replace/abc
		deny change file @/commondir
		deny change file @/config
		deny change file @/config.lock
		deny change file @/hooks/pre-commit
		deny change file @/info/attributes
		deny delete,rename folder @
		deny change file /ws/nested/.git/index protected: .git`, "@", "/ws/.git"))
	check(t, compile(t, "mode = 'read-only'\nfiles.git = 'commit'"), known, "deny write file /ws/.git/index")
}

func TestGitLevelsInALinkedWorktree(t *testing.T) {
	for _, c := range []struct {
		level                 string
		vouched               bool
		index, config, dotGit string
	}{
		{"read", true, "deny", "deny", "deny"},
		{"commit", true, "allow", "deny", "deny"},
		{"write", true, "allow", "allow", "allow"},
		{"commit", false, "deny", "deny", "deny"},
		{"write", false, "deny", "deny", "allow"},
	} {
		rules := compile(t, "files.git = '"+c.level+"'", func(h *Host) {
			h.Repository = Repository{Folder: "/main/.git/worktrees/ws", Common: "/main/.git", Vouched: c.vouched}
		})
		check(t, rules, nil, c.index+" write file /main/.git/worktrees/ws/index\n"+c.config+" write file /main/.git/config\n"+
			c.config+" write file /main/.git/index\n"+c.config+" write file /main/.git/worktrees/other/HEAD\n"+
			c.dotGit+" write file /ws/.git\ndeny write file /main/README\ndeny write file /ws/.agents/a")
	}
}

func TestCrosses(t *testing.T) {
	for _, c := range []struct {
		source, from, to string
		kind             Kind
		want             bool
	}{
		{"", "/ws/a", "/ws/b/c", Folder, false},
		{"", "/tmp/run/a", "/tmp/run/b", Folder, false},
		{"", "/tmp/run/clone", "/ws/clone", Folder, true},
		{"", "/ws/a", "/tmp/a", Folder, true},
		{"", "/tmp/run/a", "/ws/a", File, false},
		{"files.deny = ['**/.env']", "/ws/a", "/ws/b/c", Folder, false},
		{"files.deny = ['*/.env']", "/ws/a", "/ws/b", Folder, false},
		{"files.deny = ['*/.env']", "/ws/a", "/ws/b/c", Folder, true},
		{"files.protect = ['a/b/c']", "/ws/x", "/ws/a", Folder, true},
		{"files.git = 'commit'", "/ws/a", "/ws/.git/objects/aa/b", File, true},
		{"files.git = 'commit'", "/ws/.git/index.lock", "/ws/.git/index", File, false},
	} {
		rules := compile(t, c.source)
		if rules.Crosses(c.from, c.to, c.kind) != c.want || rules.Crosses(c.to, c.from, c.kind) != c.want {
			t.Errorf("%+v: wrong in one direction or both", c)
		}
	}
}

func TestThrough(t *testing.T) {
	rules := compile(t, "files = {deny = ['**/.env'], protect = ['*.lock']}")
	known := facts{"/ws/auth.json": Foreign, "/proc/1": Foreign, "/proc/7": FromRun}
	for link, want := range map[string][2]bool{
		"/ws/link": {true, true}, "/home/me/link": {true, true}, "/proc/7/fd/3": {true, true},
		"/ws/a.lock": {true, false}, "/ws/.git/hooks": {true, false}, "/ws/a/.agents": {true, false}, "/ws/auth.json": {true, false},
		"/ws/a/.env": {}, "/home/me/.ssh": {}, "/proc/1/root": {},
	} {
		equal(t, "read and write through "+link, [2]bool{rules.Through(link, Read, known).Allowed, rules.Through(link, Write, known).Allowed}, want)
	}
}

func TestHints(t *testing.T) {
	rules := compile(t, "files = {read_scope = 'system', deny = ['x']}")
	for _, c := range []struct {
		op           Op
		target, want string
	}{
		{Read, "/data/a", "allow it with --read /data/a"},
		{Delete, "/data/my file", "work in the workspace or $TMPDIR, or allow it with --write '/data/my file'"},
		{Write, "/data/[id]*", `work in the workspace or $TMPDIR, or allow it with --write '/data/\[id\]\*'`},
		{Create, "/ws/new/.git", "for git init or clone use $TMPDIR, or allow it with --git write"},
		{Read, "/home/me/.ssh/id", "credentials stay outside the boundary; do this step outside the run"},
		{Read, "/ws/x", "do without it, or remove the deny rule"},
	} {
		equal(t, c.target, rules.Decide(Request{Op: c.op, Path: c.target}, facts{}).Hint(c.target), c.want)
	}
}

func TestCompileRefuses(t *testing.T) {
	deny := func(p Pattern) Policy { return Policy{Files: Files{Deny: []Pattern{p}}} }
	for want, p := range map[string]Policy{
		"read-only":            {Mode: "readonly"},
		"cannot be negative":   {Limits: Limits{Memory: -1}},
		"a name without =":     {Env: Env{Pass: []string{"A=b"}}},
		"not a network rule":   {Network: Network{Deny: []Endpoint{"a b"}}},
		"may have put there":   {Files: Files{Write: []Pattern{"out"}}},
		"reftable":             {Files: Files{Git: GitCommit}},
		"the workspace /ws is": deny("/ws"),
		"is empty":             deny(" "),
		"NUL":                  deny("a\x00"),
		"not expanded":         deny("$HOME/a"),
		"only ~/":              deny("~you/a"),
		"negated":              deny("!a"),
		".. after a wildcard":  deny("*/../a"),
		"not a valid glob":     deny("{a,b/c}"),
		"more than 62 names":   deny(Pattern(strings.Repeat("*/", 63))),
	} {
		_, err := compileOn(p, with(links{"/ws/out": "/home/me"}), func(h *Host) { h.Repository.Reftable = true })
		wantError(t, err, want)
	}
}

func TestListing(t *testing.T) {
	lines := compile(t, "files = {write = ['~/notes'], deny = ['**/.env']}", with(links{"/home/me/notes": "/data/notes"})).Listing()
	for _, want := range []string{
		"read    / (read_scope: all)", "write   /ws (workspace)", "write   /data/notes (write: ~/notes)",
		"protect /ws/**/.git (protected: .git)", "protect /**/auth.json (unless the run created it)",
		"deny    /ws/**/.env (deny: **/.env)", "deny    ~/.ssh (credentials)",
	} {
		if !slices.Contains(lines, want) {
			t.Errorf("no line %q in\n%s", want, strings.Join(lines, "\n"))
		}
	}
}
