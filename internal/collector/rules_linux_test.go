package collector

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"enforce/policy"
)

func TestRulesOnHomeNeedAnAnswerFromTheNameServices(t *testing.T) {
	const stranger = 2_000_004_242 // not in /etc/passwd
	for _, c := range []struct {
		name, getent string
		rule         policy.Pattern
		want         []policy.Pattern // nil: refused
	}{
		{"an account", "echo a:x:1:1::/net/a:/bin/sh", "~/keys", []policy.Pattern{"~/keys", "/net/a/keys"}},
		{"no account", "exit 2", "~/keys", []policy.Pattern{"~/keys"}},
		{"a failure", "exit 1", "~/keys", nil},
		{"a killed lookup", "kill -9 $$", "~/keys", nil},
		{"nonsense", "echo what", "~/keys", nil},
		{"no rule on the home", "exit 1", "/srv/keys", []policy.Pattern{"/srv/keys"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			bin := t.TempDir()
			if err := os.WriteFile(filepath.Join(bin, "getent"), []byte("#!/bin/sh\n"+c.getent+"\n"), 0o700); err != nil {
				t.Fatal(err)
			}
			t.Setenv("PATH", bin)
			var collector Collector
			collector.Imposed = func() (policy.Files, error) { return policy.Files{Deny: []policy.Pattern{c.rule}}, nil }
			got, err := collector.imposedOn(stranger)
			if (err != nil) != (c.want == nil) || !slices.Equal(got.Deny, c.want) {
				t.Errorf("got %q, %v; want %q", got.Deny, err, c.want)
			}
		})
	}
}
