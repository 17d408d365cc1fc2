package policy

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// rule is a pattern bound to a real folder, with the decision that it gives.
type rule struct {
	anchor   string
	glob     glob
	decision Decision
	// numbered is set if the glob says no more than: this path, then a digit, then anything.
	numbered string
}

// ruleSet finds the rules for a path in time that grows with the path's depth,
// not with the number of anchors.
type ruleSet struct {
	ignoreCase bool
	byAnchor   map[string][]*rule
	above      map[string]*rule // each proper ancestor of an anchor, with one rule beneath it
}

func newRuleSet(ignoreCase bool, expected int) ruleSet {
	return ruleSet{ignoreCase, make(map[string][]*rule, expected), make(map[string]*rule, expected/2)}
}

func (s ruleSet) key(p string) string {
	if s.ignoreCase {
		return strings.ToLower(p)
	}
	return p
}

func (s ruleSet) add(anchor string, names glob, decision Decision) *rule {
	r := &rule{anchor: anchor, glob: slices.Clone(names), decision: decision}
	for i, name := range names {
		r.glob[i] = s.key(name)
	}
	folder := s.key(anchor)
	s.byAnchor[folder] = append(s.byAnchor[folder], r)
	for folder != "/" {
		if folder = folder[:max(1, strings.LastIndexByte(folder, '/'))]; s.above[folder] != nil {
			break
		}
		s.above[folder] = r
	}
	return r
}

// along yields each rule anchored at or above p, with how far p takes its glob.
func (s ruleSet) along(p string) iter.Seq2[*rule, progress] {
	return func(yield func(*rule, progress) bool) {
		if len(s.byAnchor) == 0 {
			return
		}
		p := s.key(p)
		for end := len(p); end >= 0; end = strings.LastIndexByte(p[:end], '/') {
			for _, r := range s.byAnchor[p[:max(end, 1)]] {
				if !yield(r, r.glob.follow(strings.TrimPrefix(p[end:], "/"))) {
					return
				}
			}
		}
	}
}

// match returns the deepest rule that covers p, or nil.
func (s ruleSet) match(p string) *rule {
	for r, reached := range s.along(p) {
		if r.glob.complete(reached) {
			return r
		}
	}
	return nil
}

// at returns a rule that is anchored at exactly p, or nil.
func (s ruleSet) at(p string) *rule {
	if rules := s.byAnchor[s.key(p)]; rules != nil {
		return rules[0]
	}
	return nil
}

// beneath returns a rule that is anchored somewhere under the folder, or nil.
func (s ruleSet) beneath(folder string) *rule { return s.above[s.key(folder)] }

// alike reports whether the set treats everything under two folders the same.
func (s ruleSet) alike(a, b string) bool {
	pending := func(folder string) map[*rule]progress {
		reached := maps.Collect(s.along(folder))
		maps.DeleteFunc(reached, func(_ *rule, p progress) bool { return p == 0 })
		return reached
	}
	return s.beneath(a) == nil && s.beneath(b) == nil && maps.Equal(pending(a), pending(b))
}

func (s ruleSet) all() iter.Seq[*rule] {
	return func(yield func(*rule) bool) {
		for _, rules := range s.byAnchor {
			for _, r := range rules {
				if !yield(r) {
					return
				}
			}
		}
	}
}
