package policy

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"enforce/internal/secret"
)

// Listing returns a line for each file rule in force, with its path resolved.
func (r *Rules) Listing() []string {
	var lines []string
	for _, part := range []struct {
		effect string
		sets   []ruleSet
	}{
		{"read", []ruleSet{r.readable}},
		{"write", []ruleSet{r.writable}},
		{"protect", []ruleSet{r.protected, r.reserved, r.gitFolders}},
		{"deny", []ruleSet{r.hidden}},
	} {
		start := len(lines)
		for _, set := range part.sets {
			for rule := range set.all() {
				pattern := r.abbreviate(path.Join(rule.anchor, strings.Join(rule.glob, "/")))
				name := strings.TrimSuffix(rule.decision.Rule, ": "+pattern)
				lines = append(lines, fmt.Sprintf("%-7s %s (%s)", part.effect, pattern, name))
			}
		}
		slices.Sort(lines[start:])
	}
	for _, name := range loginFiles {
		lines = append(lines, fmt.Sprintf("%-7s /**/%s (unless the run created it)", "protect", name))
	}
	return slices.Compact(lines)
}

// Masked returns the policy without the secret values that it may hold.
func (p Policy) Masked() Policy {
	p.Env.Set = maps.Clone(p.Env.Set)
	for name, value := range p.Env.Set {
		if secret.Variable(name, value) {
			p.Env.Set[name] = secret.Mask
		}
	}
	p.Network.HTTP = slices.Clone(p.Network.HTTP)
	for i, rule := range p.Network.HTTP {
		p.Network.HTTP[i].Headers = maps.Clone(rule.Headers)
		for name := range rule.Headers {
			p.Network.HTTP[i].Headers[name] = secret.Mask
		}
	}
	return p
}
