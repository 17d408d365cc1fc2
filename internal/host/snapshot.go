package host

import (
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"enforce/internal/text"
	"enforce/policy"
)

// A Snapshot is a policy with every answer that compiling it took from the machine. From it the
// service compiles the same rules without touching any path that the user has named.
type Snapshot struct {
	Mode    policy.Mode
	Files   policy.Files
	Network policy.Network
	Host    policy.Host

	Env    map[string]string
	Links  map[string]string
	Listed map[string][]string
}

// getenv keeps only the paths in a variable, which is all that rules take from it.
func (h *Host) getenv(name string) string {
	paths := strings.Join(slices.DeleteFunc(strings.Split(h.Env[name], ":"), func(p string) bool { return !path.IsAbs(p) }), ":")
	if paths != "" {
		h.asked[name] = paths
	}
	return paths
}

// Snapshot describes the rules that the policy has just been compiled to.
func (h *Host) Snapshot(p policy.Policy) *Snapshot {
	s := &Snapshot{
		Mode: p.Mode, Files: p.Files, Network: policy.Network{Allow: p.Network.Allow, Deny: p.Network.Deny, Unix: p.Network.Unix},
		Host: h.Host, Env: h.asked, Links: map[string]string{}, Listed: h.links.listed,
	}
	for file, found := range h.links.seen {
		if found.link != "" {
			s.Links[file] = found.link
		}
	}
	return s
}

// ErrTooLarge says that rules would take more memory than they may.
var ErrTooLarge = errors.New("too many rules")

// weighed keeps count of the memory that rules on the resolved paths will take.
type weighed struct {
	Links
	weight, limit int
}

func (w *weighed) Resolve(name string) (target string, via []string) {
	const perName, longest = 48, 2 * 4096
	if len(name) > longest || !path.IsAbs(name) {
		w.weight = w.limit + 1
	}
	if w.weight > w.limit {
		return "/", nil
	}
	target, via = w.Links.Resolve(name)
	for _, p := range append(via[:len(via):len(via)], target) {
		w.weight += len(p) + perName*strings.Count(p, "/")
	}
	return target, via
}

// Compile returns the rules, with the deny and protect rules of imposed added, and about how many
// bytes they take. Where those rules are absolute, it looks for their symlinks itself.
// The snapshot may be hostile.
func (s *Snapshot) Compile(imposed policy.Files, limit int) (*policy.Rules, int, error) {
	h := s.Host
	optional := slices.DeleteFunc([]string{h.Temp, h.Cache, h.Repository.Folder, h.Repository.Common}, func(p string) bool { return p == "" })
	paths := slices.Concat(optional, []string{h.Workspace, h.Home}, h.OtherHomes, h.Private, h.Tools, h.Logs, h.Control)
	if slices.ContainsFunc(paths, func(p string) bool { return !path.IsAbs(p) || len(p) > 4096 }) {
		return nil, 0, errors.New("a path is not absolute, or is longer than 4096 bytes")
	}
	actual := NewLinks()
	for _, pattern := range slices.Concat(imposed.Deny, imposed.Protect) {
		if path.IsAbs(pattern.Anchor()) {
			actual.Resolve(pattern.Anchor())
		}
	}
	links := &weighed{Links: Links{seen: map[string]step{}, listed: s.Listed}, limit: limit}
	for file, target := range s.Links {
		links.seen[file], links.weight = step{link: target[:min(len(target), 4096)]}, links.weight+len(file)+len(target)
	}
	for file, found := range actual.seen {
		links.seen[file] = step{link: found.link}
	}
	h.Links, h.Getenv = links, func(name string) string { return s.Env[name] }
	rules, err := policy.Compile(Impose(policy.Policy{Mode: s.Mode, Files: s.Files, Network: s.Network}, imposed), h)
	if links.weight > limit {
		return nil, 0, ErrTooLarge
	}
	return rules, links.weight, err
}

// Impose adds the deny and protect rules that the policy lacks.
func Impose(p policy.Policy, imposed policy.Files) policy.Policy {
	missing := func(wanted, present []policy.Pattern) []policy.Pattern {
		has := make(map[policy.Pattern]bool, len(present))
		for _, pattern := range present {
			has[pattern] = true
		}
		return slices.DeleteFunc(slices.Clone(wanted), func(pattern policy.Pattern) bool { return has[pattern] })
	}
	return p.Merge(policy.Policy{Files: policy.Files{Deny: missing(imposed.Deny, p.Files.Deny), Protect: missing(imposed.Protect, p.Files.Protect)}})
}

// plainSnapshot has none of the methods that would call themselves.
type plainSnapshot Snapshot

// MarshalJSON keeps paths that are not UTF-8, which JSON would change into others.
func (s Snapshot) MarshalJSON() ([]byte, error) {
	return json.Marshal(plainSnapshot(s.recoded(text.Widen)))
}

// UnmarshalJSON undoes MarshalJSON.
func (s *Snapshot) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*plainSnapshot)(s))
	*s = s.recoded(text.Narrow)
	return err
}

func (s Snapshot) recoded(recode func(string) string) Snapshot {
	h, repository := &s.Host, &s.Host.Repository
	for _, p := range []*string{&h.Workspace, &h.Temp, &h.Cache, &h.Home, &repository.Folder, &repository.Common, &repository.Branch} {
		*p = recode(*p)
	}
	for _, list := range []*[]string{&h.OtherHomes, &h.Private, &h.Tools, &h.Logs, &h.Control} {
		*list = recodeAll(*list, recode)
	}
	for _, list := range []*[]policy.Pattern{&s.Files.Read, &s.Files.Write, &s.Files.Protect, &s.Files.Deny, &s.Network.Unix} {
		*list = recodeAll(*list, recode)
	}
	s.Env, s.Links = recodeTable(s.Env, recode, recode), recodeTable(s.Links, recode, recode)
	s.Listed = recodeTable(s.Listed, recode, func(files []string) []string { return recodeAll(files, recode) })
	return s
}

func recodeAll[T ~string](list []T, recode func(string) string) []T {
	list = slices.Clone(list)
	for i, item := range list {
		list[i] = T(recode(string(item)))
	}
	return list
}

func recodeTable[V any](table map[string]V, key func(string) string, value func(V) V) map[string]V {
	return maps.Collect(func(yield func(string, V) bool) {
		for k, v := range table {
			yield(key(k), value(v))
		}
	})
}
