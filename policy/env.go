package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"enforce/internal/secret"
)

var coreVariables = []string{"HOME", "PATH", "USER", "SHELL", "TERM", "LANG", "TMPDIR"}

// Inherited returns the variables of parent that the command gets unasked.
func (e Env) Inherited(parent map[string]string) map[string]string {
	keepSecrets := e.IgnoreDefaultExcludes != nil && *e.IgnoreDefaultExcludes
	kept := maps.Clone(parent)
	maps.DeleteFunc(kept, func(name, value string) bool {
		return e.Inherit == InheritNone ||
			e.Inherit == InheritCore && !slices.Contains(coreVariables, name) ||
			matchesName(e.Exclude, name) ||
			len(e.IncludeOnly) > 0 && !matchesName(e.IncludeOnly, name) ||
			!keepSecrets && (secret.Variable(name, value) || isProxy(name))
	})
	// git refuses to start when its count outlives the GIT_CONFIG_KEY_n that it counts.
	if _, ok := kept["GIT_CONFIG_KEY_0"]; !ok {
		maps.DeleteFunc(kept, func(name, _ string) bool {
			return name == "GIT_CONFIG_COUNT" || strings.HasPrefix(name, "GIT_CONFIG_VALUE_")
		})
	}
	return kept
}

// Named returns the variables that pass and set give the command, whatever the other rules say.
func (e Env) Named(parent map[string]string) map[string]string {
	named := map[string]string{}
	for _, name := range e.Pass {
		if value, ok := parent[name]; ok {
			named[name] = value
		}
	}
	maps.Copy(named, e.Set)
	return named
}

func (e Env) validate() error {
	for _, name := range slices.AppendSeq(slices.Clone(e.Pass), maps.Keys(e.Set)) {
		if name == "" || strings.Contains(name, "=") || strings.ContainsRune(name+e.Set[name], 0) {
			name, _, _ = strings.Cut(name, "=")
			return fmt.Errorf("env: the variable %q needs a name without =, and no NUL byte", name)
		}
	}
	return nil
}

func isProxy(name string) bool { return strings.HasSuffix(strings.ToUpper(name), "_PROXY") }
