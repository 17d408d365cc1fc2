package refusal

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"enforce/policy"
)

var outside = policy.Decision{Rule: "outside", Flag: "--write"}

func deleting(targets ...string) *Summary {
	s := new(Summary)
	for _, target := range targets {
		s.Add(Denial{Op: policy.Delete, Target: target, Decision: outside})
	}
	return s
}

func numbered(format string, n int) (targets []string) {
	for i := range n {
		targets = append(targets, fmt.Sprintf(format, i))
	}
	return targets
}

func TestGrouping(t *testing.T) {
	for name, c := range map[string]struct {
		targets []string
		want    string // the target of each line's flag, and its count
	}{
		"nothing":           {nil, ""},
		"one file":          {[]string{"/home/me/a/f", "/home/me/a/f"}, "/home/me/a/f 2"},
		"one folder":        {numbered("/home/me/a/%d", 100), "/home/me/a 100"},
		"shared memory":     {numbered("/dev/shm/a/%d", 100), "/dev/shm/a 100"},
		"a wide tree":       {numbered("/home/me/tree/%d/src/f", 100), "/home/me/tree 100"},
		"a shallow tree":    {numbered("/srv/tree/%d/f", 100), "/srv/tree 100"},
		"a small tree":      {strings.Fields("/home/me/tree/a/f /home/me/tree/m /home/me/tree/z/y/f"), "/home/me/tree 3"},
		"a tree to its top": {strings.Fields("/home/me/t/a/f /home/me/t-old/f /home/me/t/b/f /home/me/t"), "/home/me/t-old/f 1, /home/me/t 3"},
		"two projects":      {strings.Fields("/home/me/src/a/f /home/me/src/b/f"), "/home/me/src/a/f 1, /home/me/src/b/f 1"},
		"two files at home": {strings.Fields("/home/me/a /home/me/b /home/me/a"), "/home/me/b 1, /home/me/a 2"},
		"two at the root":   {strings.Fields("/a /b"), "/a 1, /b 1"},
		"many at home":      {numbered("/home/me/%d", 100), "/home/me 100"},
		"all over the home": {numbered("/home/me/%d/f", 4), "/home/me/0/f 1, /home/me/1/f 1, /home/me/2/f 1, /home/me/3/f 1"},
		"devices":           {numbered("/dev/tty%d", 4), "/dev/tty0 1, /dev/tty1 1, /dev/tty2 1, /dev/tty3 1"},
	} {
		var got []string
		for _, g := range deleting(c.targets...).Groups() {
			_, flagged, _ := strings.Cut(g.String(), "--write ")
			got = append(got, fmt.Sprint(flagged, " ", g.Count))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %.200s, want %s", name, strings.Join(got, ", "), c.want)
		}
	}
}

func TestReport(t *testing.T) {
	credentials := policy.Decision{Rule: "credentials: ~/.ssh", Advice: "do this outside"}
	local := policy.Decision{Rule: "local", Flag: "--net"}
	s := deleting("/home/me/a/1", "/home/me/b/\x1b[2J\nenforce: fine")
	for _, d := range []Denial{
		{Op: policy.Write, Target: "/home/me/a/2", Decision: outside},
		{Op: policy.Read, Target: "/home/me/.ssh/id", Decision: credentials},
		{Op: policy.Create, Target: "/usr/lib/python3/__pycache__", Decision: outside},
		{Op: policy.Connect, Target: "127.0.0.1:3000", Decision: local},
		{Op: policy.Connect, Target: "127.0.0.1:5432", Decision: local},
		{Op: policy.Connect, Target: "127.0.0.1:5432", Decision: local},
		{Op: policy.Read, Target: "/dev/kvm", Decision: policy.Decision{Rule: "devices", Flag: "--read"}},
		{Op: policy.Write, Target: "/dev/kvm", Decision: policy.Decision{Rule: "devices", Flag: "--write"}},
	} {
		s.Add(d)
	}
	s.Listening(3000)
	const want = `enforce: denied delete /home/me/b/\x1b[2J\x0aenforce: fine (outside): allow it with --write $'/home/me/b/\x1b\\[2J\x0aenforce: fine'
enforce: denied delete, write 2 times under /home/me/a (outside): allow it with --write /home/me/a
enforce: denied read /home/me/.ssh/id (credentials: ~/.ssh): do this outside
enforce: denied connect 127.0.0.1:5432, 2 times (local): allow it with --net 127.0.0.1:5432
enforce: denied read /dev/kvm (devices): allow it with --read /dev/kvm
enforce: denied write /dev/kvm (devices): allow it with --write /dev/kvm
`
	if got := Report(s.Groups()); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if got := Report(nil); got != "" {
		t.Errorf("a clean run reports %q", got)
	}
}

func TestAFloodStaysSmall(t *testing.T) {
	const flood = 100_000
	tree := deleting(numbered("/home/me/tree/%d/f", flood)...)
	if groups := tree.Groups(); len(groups) != 1 || groups[0].Count != flood || groups[0].Target != "/home/me/tree" {
		t.Errorf("one tree made %d groups, first %+v", len(groups), groups[0])
	}
	scattered := deleting(numbered("/%d/a/f", flood)...)
	lines := slices.Collect(strings.Lines(Report(scattered.Groups())))
	if len(lines) != maxLines+1 || !strings.Contains(lines[0], "enforce audit show") || !strings.Contains(lines[maxLines], "/99999/a/f") {
		t.Errorf("scattered folders report %q", lines)
	}
	home := deleting(numbered("/home/me/%d", flood)...).Groups()
	if len(home) != 1 || home[0].Count != flood {
		t.Errorf("one home folder made %d groups, first %+v", len(home), home[0])
	}
	if held := max(len(tree.groups), len(scattered.groups)); held > maxGroups {
		t.Errorf("%d groups are held", held)
	}
}

func TestRoutine(t *testing.T) {
	for _, c := range []struct {
		command      string
		op           policy.Op
		target, rule string
		want         bool
	}{
		{"python3", policy.Create, "/usr/lib/python3/__pycache__", "", true},
		{"rm", policy.Delete, "/home/me/a/__pycache__/x.pyc", "", false},
		{"id", policy.Connect, "/run/nscd/socket", "", true},
		{"docker", policy.Connect, "/run/docker.sock", "", false},
		{"less", policy.Read, "/home/me/.terminfo/x/xterm", "", true},
		{"cat", policy.Read, "/home/me/.ssh/locale/id", "credentials: ~/.ssh", false},
		{"bash", policy.Write, "/home/me/.bash_history", "", true},
		{"bash", policy.Write, "/home/me/.bashrc", "", false},
		{"ps", policy.Read, "/proc/1/environ", "", true},
		{"cat", policy.Read, "/proc/1/environ", "", false},
		{"git status", policy.Create, "/ws/.git/index.lock", "", true},
		{"git add .", policy.Create, "/ws/.git/index.lock", "", false},
		{"go build", policy.Create, "/home/me/.config/go", "", true},
		{"mkdir", policy.Create, "/home/me/.config/go", "", false},
	} {
		argv := strings.Fields(c.command)
		d := Denial{Op: c.op, Target: c.target, Exe: "/usr/bin/" + argv[0], Argv: argv, Decision: policy.Decision{Rule: c.rule}}
		if d.Routine() != c.want {
			t.Errorf("%+v: got %v", c, !c.want)
		}
	}
	if !(Denial{Op: policy.Signal, Probe: true}).Routine() {
		t.Error("a probe is not routine")
	}
}
