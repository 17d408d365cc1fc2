package sandbox

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"enforce/internal/lab"
	"enforce/policy"
)

// attempt is one operation on a file that exists, or for Create beside it.
type attempt struct {
	Op   policy.Op
	Path string
}

var operations = map[policy.Op]func(string) error{
	policy.Read: func(name string) error {
		_, err := os.ReadFile(name)
		return err
	},
	policy.Exec:     func(name string) error { return exec.Command(name).Run() },
	policy.Write:    func(name string) error { return os.WriteFile(name, []byte("#!/bin/true\n"), 0o755) },
	policy.Create:   func(name string) error { return os.WriteFile(name, nil, 0o644) },
	policy.Truncate: func(name string) error { return os.Truncate(name, 12) },
	policy.Metadata: func(name string) error { return os.Chmod(name, 0o700) },
	policy.Delete:   unix.Unlink,
}

var perform = action("perform", func(list string) error {
	var attempts []attempt
	err := json.Unmarshal([]byte(list), &attempts)
	for _, next := range attempts {
		failed := operations[next.Op](next.Path)
		if failed != nil && !errors.Is(failed, unix.EACCES) {
			return failed
		}
		fmt.Println(failed == nil)
	}
	return err
})

var (
	folderNames = []string{"project", "project/a", "project/a/b", "project/.git", "project/a/.agents", "documents", "documents/a", ".ssh", "."}
	fileNames   = []string{"f", "g.lock", ".env", "auth.json"}
	// Hooks hold the plain patterns themselves, and leave the wild ones to the broker.
	plainEnds = []string{"", "a", "a/b", "f", "a/f", ".env", "new", "**/a", "**/f", "**/.env", "a/**/b"}
	wildNames = []string{"a", "b", "f", "*", "**", "*.lock", ".env", "{a,f}", "?"}
)

func generatedPolicy(t *rapid.T) policy.Policy {
	plain := rapid.IntRange(0, 2).Draw(t, "plain") > 0
	listOf := func(ends []string) *rapid.Generator[[]policy.Pattern] {
		return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) policy.Pattern {
			start := rapid.SampledFrom([]string{".", ".", "~", "~/documents", "~/shortcut"}).Draw(t, "start")
			if plain {
				return policy.Pattern(start + "/" + rapid.SampledFrom(ends).Draw(t, "end"))
			}
			return policy.Pattern(start + "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(wildNames), 0, 3).Draw(t, "names"), "/"))
		}), 0, 2)
	}
	grants, list := listOf(plainEnds[:7]), listOf(plainEnds)
	return policy.Policy{
		Mode: rapid.SampledFrom([]policy.Mode{policy.ReadOnly, policy.WorkspaceWrite, policy.FullAccess}).Draw(t, "mode"),
		Files: policy.Files{
			ReadScope: rapid.SampledFrom([]policy.ReadScope{policy.ReadAll, policy.ReadSystem}).Draw(t, "scope"),
			Git:       rapid.SampledFrom([]policy.GitLevel{policy.GitRead, policy.GitRead, policy.GitCommit, policy.GitWrite}).Draw(t, "git"),
			Read:      append(grants.Draw(t, "read"), policy.Pattern(actor)),
			Write:     grants.Draw(t, "write"), Protect: list.Draw(t, "protect"), Deny: list.Draw(t, "deny"),
		},
	}
}

func generatedAttempts(t *rapid.T, home string) (attempts []attempt) {
	for _, folder := range folderNames {
		for _, name := range fileNames {
			op := rapid.SampledFrom([]policy.Op{
				policy.Read, policy.Exec, policy.Write, policy.Create, policy.Truncate, policy.Metadata, policy.Delete,
			}).Draw(t, "op")
			if op == policy.Create {
				name = "new" + name
			}
			route := rapid.SampledFrom([]string{home + "/", "../", "../shortcut/../", "up/"}).Draw(t, "route")
			attempts = append(attempts, attempt{op, route + path.Join(folder, name)})
		}
	}
	return attempts
}

func seed(t *testing.T) {
	lab.NeedBroker(t)
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "100", "rapid.nofailfile": "true"} {
		if setting := flag.Lookup(name); setting.Value.String() == setting.DefValue {
			_ = setting.Value.Set(value) // a constant that parses
		}
	}
}

// generatedBench has a file of each name in each folder.
func generatedBench(t *testing.T) *bench {
	b := newBench(t)
	for _, folder := range folderNames {
		for _, name := range fileNames {
			b.Write(map[string]string{folder + "/" + name: "#!/bin/true\n"})
		}
	}
	b.Shell("chmod -R u+x ~; ln -s documents ~/shortcut; ln -s .. up")
	return b
}

// What the kernel and the broker do to a real command is what the decision function says.
func TestTheGuardAgreesWithTheDecisionFunction(t *testing.T) {
	seed(t)
	outcomes := map[string]int{}
	rapid.Check(t, func(rt *rapid.T) {
		b := generatedBench(t)
		attempts := generatedAttempts(rt, b.Home)
		list, _ := json.Marshal(attempts)
		spec := b.spec(perform(string(list)), generatedPolicy(rt))
		if _, err := Rules(spec); err != nil {
			rt.Skip(err) // the workspace itself is denied
		}
		var decisions []policy.Decision
		for _, next := range attempts {
			if !path.IsAbs(next.Path) {
				next.Path = b.Workspace + "/" + next.Path
			}
			d, _, err := Explain(spec, next.Op, next.Path)
			b.Must(err)
			decisions = append(decisions, d)
		}
		result, output := b.runSpec(spec)
		answers := strings.Fields(output)
		if result.ExitCode != 0 {
			rt.Fatalf("exit %d: %s", result.ExitCode, output)
		}
		for i, d := range decisions {
			if outcomes[answers[i]]++; answers[i] != fmt.Sprint(d.Allowed) {
				rt.Fatalf("%v: the guard said %s, and the policy %+v\n%s", attempts[i], answers[i], d, result.Summary)
			}
		}
	})
	if outcomes["true"] < 100 || outcomes["false"] < 100 {
		t.Errorf("too few of one outcome to mean much: %v", outcomes)
	}
}

// move is a rename that, if it works, is undone.
type move struct{ From, To string }

var performMoves = action("perform moves", func(list string) error {
	var moves []move
	err := json.Unmarshal([]byte(list), &moves)
	for _, next := range moves {
		failed := unix.Rename(next.From, next.To)
		if failed != nil && !errors.Is(failed, unix.EACCES) && !errors.Is(failed, unix.EXDEV) {
			return fmt.Errorf("%v: %w", next, failed)
		}
		if fmt.Println(failed == nil); failed == nil && unix.Rename(next.To, next.From) != nil {
			break // the rest would not find what they name
		}
	}
	return err
})

func TestTheGuardAgreesOnRenames(t *testing.T) {
	seed(t)
	outcomes := map[string]int{}
	rapid.Check(t, func(rt *rapid.T) {
		b := generatedBench(t)
		moves := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) move {
			from := rapid.SampledFrom([]string{"project/a", "project/a/b", "project/a/f", "project/f", "documents/a", "documents/f", "documents"}).Draw(t, "from")
			to := rapid.SampledFrom([]string{"project", "project/service", "project/.git", "documents/empty", "."}).Draw(t, "folder")
			return move{b.Home + "/" + from, path.Join(b.Home, to, rapid.SampledFrom([]string{"new", "b", ".agents"}).Draw(t, "name"))}
		}).Filter(func(m move) bool { return !policy.Within(m.To, m.From) }), 24, 24).Draw(rt, "moves")
		list, _ := json.Marshal(moves)
		spec := b.spec(performMoves(string(list)), generatedPolicy(rt))
		boundary, err := preview(spec)
		if err != nil {
			rt.Skip(err) // the workspace itself is denied
		}
		var allowed []bool
		for _, next := range moves {
			kind, rules := policy.File, boundary.rules
			if path.Base(next.From) != "f" {
				kind = policy.Folder
			}
			allowed = append(allowed, rules.Decide(policy.Request{Op: policy.Rename, Path: next.From, Kind: kind}, boundary.origins).Allowed &&
				rules.Decide(policy.Request{Op: policy.Create, Path: next.To, Kind: kind}, boundary.origins).Allowed && !rules.Crosses(next.From, next.To, kind))
		}
		result, output := b.runSpec(spec)
		if result.ExitCode != 0 {
			rt.Fatalf("exit %d: %s", result.ExitCode, output)
		}
		for i, answer := range strings.Fields(output) {
			if outcomes[answer]++; answer != fmt.Sprint(allowed[i]) {
				rt.Fatalf("%v: the guard said %s\n%s", moves[i], answer, result.Summary)
			}
		}
	})
	if outcomes["true"] < 20 || outcomes["false"] < 20 {
		t.Errorf("too few of one outcome to mean much: %v", outcomes)
	}
}
