package policy_test

import (
	"flag"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"

	. "enforce/policy"
)

func checkProperty(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, property)
}

func denies(t *rapid.T, pattern Pattern, relative string) bool {
	rules, err := compileOn(Policy{Files: Files{Deny: []Pattern{"/data/" + pattern}}})
	if err != nil {
		t.Fatal(err)
	}
	return !rules.Decide(Request{Op: Read, Path: "/data/" + relative}, facts{}).Allowed
}

func TestGlobCoversItsMatchesAndWhatIsBeneath(t *testing.T) {
	globs := rapid.SampledFrom([]string{"a", "b", "**", "*", "?", "a*", "*.go", "[ab]", "[!a]", "{a,ab}", ".*"})
	names := rapid.SampledFrom([]string{"a", "b", "ab", "a.go", ".env", "é"})
	checkProperty(t, func(t *rapid.T) {
		pattern := strings.Join(rapid.SliceOfN(globs, 1, 4).Draw(t, "glob"), "/")
		parts := rapid.SliceOfN(names, 1, 5).Draw(t, "path")
		// What is beneath is covered anyway, and doublestar is uneven on whether a final ** may match nothing.
		reference := pattern
		for strings.HasSuffix(reference, "/**") {
			reference = strings.TrimSuffix(reference, "/**")
		}
		want := false
		for i := range parts {
			matched, err := doublestar.Match(reference, strings.Join(parts[:i+1], "/"))
			if err != nil {
				t.Fatal(err)
			}
			want = want || matched
		}
		if got := denies(t, Pattern(pattern), strings.Join(parts, "/")); got != want {
			t.Fatalf("covered = %v, want %v", got, want)
		}
	})
}

func TestLiteralMatchesOnlyItsPath(t *testing.T) {
	names := rapid.StringOfN(rapid.RuneFrom([]rune(`ab*?[]{},!`)), 1, 4, -1)
	checkProperty(t, func(t *rapid.T) {
		name, other := names.Draw(t, "name"), names.Draw(t, "other")
		if !denies(t, Literal(name), name) || denies(t, Literal(name), other) != (name == other) {
			t.Fatalf("wrong matches for %q", Literal(name))
		}
	})
}

func TestBracketsInAFolderName(t *testing.T) {
	check(t, compile(t, "files.deny = ['app/[id]/page.tsx']"), nil, "deny read file /ws/app/[id]/page.tsx")
	check(t, compile(t, "files.deny = ['*.env']", func(h *Host) { h.Workspace = "/[w]s" }), nil,
		"deny read file /[w]s/a.env\nallow read file /ws/a.env")
}
