package bpf

import (
	"fmt"
	"strings"
	"testing"

	"enforce/internal/host"
	"enforce/policy"
)

func compile(t *testing.T, p policy.Policy) *policy.Rules {
	t.Helper()
	snapshot := host.Snapshot{Mode: p.Mode, Files: p.Files, Network: p.Network, Host: policy.Host{Workspace: "/work", Home: "/home/me", Logs: []string{"/log"}}}
	rules, _, err := snapshot.Compile(policy.Files{}, 1<<30)
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestWhatHooksCannotSayGoesToTheBroker(t *testing.T) {
	one := func(pattern string) []policy.Pattern { return []policy.Pattern{policy.Pattern(pattern)} }
	var many policy.Policy
	for i := range 100 {
		many.Files.Protect = append(many.Files.Protect, policy.Pattern(fmt.Sprint("**/", i)))
		many.Network.Allow = append(many.Network.Allow, policy.Endpoint(fmt.Sprint("192.0.2.", i)))
	}
	system := policy.ReadSystem
	for name, test := range map[string]struct {
		files   policy.Files
		network policy.Network
		want    Share
	}{
		"the defaults":             {want: NoFiles},
		"paths and names":          {files: policy.Files{Deny: one("**/.env"), Protect: one("a/**/b"), Write: one("/data/**")}, want: NoFiles},
		"a glob that adds nothing": {files: policy.Files{Read: one("/data/*.csv")}, want: NoFiles},
		"git commit":               {files: policy.Files{Git: policy.GitCommit}, want: Changes},
		"protect by glob":          {files: policy.Files{Protect: one("**/*.lock")}, want: Changes},
		"write by name":            {files: policy.Files{Write: one("/data/**/out")}, want: Changes},
		"write by glob, to read":   {files: policy.Files{Write: one("/data/*.csv"), ReadScope: system}, want: Everything},
		"read by glob":             {files: policy.Files{Read: one("/data/*.csv"), ReadScope: system}, want: Everything},
		"devices by glob":          {files: policy.Files{Read: one("/dev/video*")}, want: Everything},
		"writing devices by glob":  {files: policy.Files{Write: one("/dev/video*")}, want: Everything},
		"deny by glob":             {files: policy.Files{Deny: one("**/*.pem")}, want: Everything},
		"deny two names":           {files: policy.Files{Deny: one("**/a/b")}, want: Everything},
		"a deep path":              {files: policy.Files{Deny: one(strings.Repeat("/d", maxDepth+1))}, want: Everything},
		"many names":               {files: many.Files, want: Everything},
		"sockets by glob":          {network: policy.Network{Unix: one("/run/*.sock")}, want: Everything},
		"many addresses":           {network: many.Network, want: Everything},
	} {
		rules := compile(t, policy.Policy{Files: test.files, Network: test.network})
		if got := ShareOf(rules); got != test.want {
			t.Errorf("%s: %d, want %d", name, got, test.want)
		}
		if table := newTable(1, rules, test.want); table.rules.BrokeredChanges != (test.want > NoFiles) {
			t.Errorf("%s: the table lets the command make changes that it cannot judge", name)
		}
	}
}

func TestNoEntryThatCanBeSkippedIsUsed(t *testing.T) {
	const voluntary, full, unknown = 1, 2, -1
	for _, test := range []struct {
		build      string
		preemption int32
		minor      int
		want       string
	}{
		{"#1 SMP Debian", unknown, 1, "fmod_ret lsm"},
		{"#1 SMP PREEMPT_DYNAMIC", voluntary, 1, "fmod_ret lsm"},
		{"#1 SMP PREEMPT_DYNAMIC", full, 1, ""},
		{"#1 SMP PREEMPT_DYNAMIC", full, 2, "lsm"},
		{"#1 SMP PREEMPT_DYNAMIC", unknown, 12, "lsm"},
		{"#1 SMP PREEMPT_RT", voluntary, 12, "lsm"},
	} {
		var admitted []string
		for _, entry := range []Entry{Wrapper, LSM} {
			if (facts{symbolsSymbols{Preemption: test.preemption}, test.build, 6, test.minor}).admit(entry) == nil {
				admitted = append(admitted, string(entry))
			}
		}
		if got := strings.Join(admitted, " "); got != test.want {
			t.Errorf("%+v: %q", test, got)
		}
	}
}
