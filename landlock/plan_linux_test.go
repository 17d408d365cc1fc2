package landlock_test

import (
	"slices"
	"testing"

	"enforce/internal/host"
	"enforce/internal/lab"
	"enforce/landlock"
	"enforce/policy"
)

func TestPlan(t *testing.T) {
	const system = policy.ReadSystem // keeps the machine's own folders from deciding the outcome
	home := []policy.Pattern{"~"}
	for name, test := range map[string]struct {
		files            policy.Files
		prepare          string
		exact            bool
		granted, leftOut []string
	}{
		"siblings of a credential": {
			policy.Files{ReadScope: system, Read: home}, "cp /bin/true ~/tool; mkdir -p ~/.config/app", true,
			[]string{"documents", "project", "tool", ".config/app"}, []string{".ssh", ".netrc", ".config/gh", ".gitconfig"},
		},
		"only the workspace": {policy.Files{ReadScope: system}, ":", true, []string{"project"}, []string{"documents", ".ssh"}},
		"a denied name":      {policy.Files{ReadScope: system, Deny: []policy.Pattern{"**/.env"}}, ":", false, []string{"project"}, []string{".ssh"}},
		"a writable home":    {policy.Files{ReadScope: system, Write: home}, ":", false, []string{"new"}, nil},
		"a crowded home":     {policy.Files{ReadScope: system, Read: home}, "cd ~; seq 600 | xargs mkdir", false, []string{"600"}, nil},
		"a folder yet to be made": {
			policy.Files{ReadScope: system, Write: []policy.Pattern{"~/documents/out"}}, ":", false, []string{"documents/out"}, []string{".ssh"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			l.Shell(test.prepare)
			machine, err := host.Inspect(host.ParseEnvironment(l.Env()), l.Workspace, "")
			l.Must(err)
			machine.Cache = ""
			rules, err := policy.Compile(policy.Policy{Files: test.files}, machine.Host)
			l.Must(err)
			plan := landlock.NewPlan(rules)
			if plan.Exact != test.exact {
				t.Errorf("exact: %v", plan.Exact)
			}
			for _, name := range slices.Concat(test.granted, test.leftOut) {
				covered := slices.ContainsFunc(plan.Grants, func(grant string) bool { return policy.Within(l.Home+"/"+name, grant) })
				if covered != slices.Contains(test.granted, name) {
					t.Errorf("%s covered: %v, by %q", name, covered, plan.Grants)
				}
			}
		})
	}
}
