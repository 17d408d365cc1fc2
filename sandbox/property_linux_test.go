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
	wildNames   = []string{"a", "b", "f", "*", "**", "*.lock", ".env", "{a,f}", "?"}
)

func generatedPolicy(t *rapid.T) policy.Policy {
	list := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) policy.Pattern {
		start := rapid.SampledFrom([]string{".", ".", "~", "~/documents", "~/shortcut"}).Draw(t, "start")
		return policy.Pattern(start + "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(wildNames), 0, 3).Draw(t, "names"), "/"))
	}), 0, 2)
	return policy.Policy{
		Mode: rapid.SampledFrom([]policy.Mode{policy.ReadOnly, policy.WorkspaceWrite, policy.FullAccess}).Draw(t, "mode"),
		Files: policy.Files{
			ReadScope: rapid.SampledFrom([]policy.ReadScope{policy.ReadAll, policy.ReadSystem}).Draw(t, "scope"),
			Git:       rapid.SampledFrom([]policy.GitLevel{policy.GitRead, policy.GitCommit, policy.GitWrite}).Draw(t, "git"),
			Read:      append(list.Draw(t, "read"), policy.Pattern(actor)),
			Write:     list.Draw(t, "write"), Protect: list.Draw(t, "protect"), Deny: list.Draw(t, "deny"),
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

// What the kernel and the broker do to a real command is what the decision function says.
func TestTheGuardAgreesWithTheDecisionFunction(t *testing.T) {
	lab.NeedBroker(t)
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60", "rapid.nofailfile": "true"} {
		if setting := flag.Lookup(name); setting.Value.String() == setting.DefValue {
			_ = setting.Value.Set(value) // a constant that parses
		}
	}
	outcomes := map[string]int{}
	rapid.Check(t, func(rt *rapid.T) {
		b := newBench(t)
		for _, folder := range folderNames {
			for _, name := range fileNames {
				b.Write(map[string]string{folder + "/" + name: "#!/bin/true\n"})
			}
		}
		b.Shell("chmod -R u+x ~; ln -s documents ~/shortcut; ln -s .. up")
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
