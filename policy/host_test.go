package policy_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	. "enforce/policy"
)

// links maps each symlink of a made-up machine to its resolved target.
type links map[string]string

func (l links) Resolve(name string) (target string, via []string) {
	target = "/"
	for part := range strings.SplitSeq(name, "/") {
		if target = path.Join(target, part); l[target] != "" {
			via, target = append(via, target), l[target]
		}
	}
	return target, via
}

func (l links) FilesIn(folder string) (files []string) {
	for link := range l {
		if path.Dir(link) == folder {
			files = append(files, link)
		}
	}
	return files
}

// facts holds the files that exist. A ref name among the keys is packed.
type facts map[string]Origin

func (f facts) Origin(name string) Origin      { return f[name] }
func (f facts) Packed(ref string, _ Kind) bool { return f[ref] != Absent }

func compileOn(p Policy, changes ...func(*Host)) (*Rules, error) {
	host := Host{
		Workspace: "/ws", Home: "/home/me", Temp: "/tmp/run", Cache: "/home/me/.cache/enforce/ws",
		Private: []string{"/etc/enforce", "/home/me/.config/enforce", "/home/me/.cache/enforce"}, Logs: []string{"/ws/log/audit.jsonl"},
		Repository: Repository{Folder: "/ws/.git", Common: "/ws/.git", Branch: "refs/heads/main", Vouched: true},
		Getenv:     func(string) string { return "" }, Links: links{},
	}
	for _, change := range changes {
		change(&host)
	}
	return Compile(p, host)
}

func compile(t *testing.T, source string, changes ...func(*Host)) *Rules {
	t.Helper()
	rules, err := compileOn(parse(t, source), changes...)
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func with(l links) func(*Host) { return func(h *Host) { h.Links = l } }

var kinds = map[string]Kind{"file": File, "folder": Folder, "symlink": Symlink, "char": CharDevice, "block": BlockDevice}

// check takes lines of "allow|deny OP[,OP] KIND PATH [start of the rule]". The OP "change" is each one that changes a file.
func check(t *testing.T, rules *Rules, known facts, table string) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(table)) {
		words := strings.Fields(line)
		kind, ok := kinds[words[2]]
		if !ok || !slices.Contains([]string{"allow", "deny"}, words[0]) {
			t.Fatalf("malformed line %q", line)
		}
		ops := strings.Replace(words[1], "change", "write,create,delete,rename,truncate,link,metadata", 1)
		for op := range strings.SplitSeq(ops, ",") {
			d := rules.Decide(Request{Op: Op(op), Path: words[3], Kind: kind}, known)
			if d.Allowed != (words[0] == "allow") || !strings.HasPrefix(d.Rule, strings.Join(words[4:], " ")) || d.Rule == "" {
				t.Errorf("%s: %s gave %+v", strings.Join(words, " "), op, d)
			}
			if !d.Allowed && d.Hint(words[3]) == "" {
				t.Errorf("%s %s is denied without a hint", op, words[3])
			}
		}
	}
}
