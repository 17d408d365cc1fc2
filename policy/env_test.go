package policy_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestEnvironment(t *testing.T) {
	parent := map[string]string{
		"HOME": "/home/me", "PATH": "/bin", "AWS_REGION": "x", "SITE": "https://me@a.test:8080/@scope",
		"API_KEY": "1", "my_secret": "1", "GH_TOKEN": "1", "PGPASSWORD": "1", "CREDENTIALS": "1",
		"DB": "postgres://me:pw@db/x", "https_proxy": "http://proxy.test",
		"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "a.b", "GIT_CONFIG_VALUE_0": "c",
	}
	for source, want := range map[string]string{
		"":                                 "AWS_REGION HOME PATH SITE",
		"inherit = 'core'":                 "HOME PATH",
		"inherit = 'none'":                 "",
		"exclude = ['aws_*', 'SITE']":      "HOME PATH",
		"include_only = ['A*', 'PATH']":    "AWS_REGION PATH",
		"ignore_default_excludes = true\n": strings.Join(slices.Sorted(maps.Keys(parent)), " "),
	} {
		got := parse(t, "[env]\n"+source).Env.Inherited(parent)
		equal(t, source, strings.Join(slices.Sorted(maps.Keys(got)), " "), want)
	}
	named := parse(t, "env = {inherit = 'none', pass = ['GH_TOKEN', 'UNSET', 'PATH'], set = {PATH = '/x'}}").Env.Named(parent)
	equal(t, "named", named, map[string]string{"GH_TOKEN": "1", "PATH": "/x"})
}
