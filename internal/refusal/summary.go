package refusal

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"path"
	"slices"
	"strings"

	"enforce/internal/text"
	"enforce/policy"
)

const (
	// maxGroups bounds a summary's memory. Past it, a new group pushes out the oldest.
	maxGroups = 1024
	// foldersPerRule is how many lines one rule may fill before they merge into their parents.
	foldersPerRule = 3
	maxLines       = 10
)

// Group is denials of one rule at one target, or under one folder.
type Group struct {
	Ops    []policy.Op
	Target string
	// Several says that Target is a folder that holds the real targets.
	Several  bool
	Count    int
	Decision policy.Decision

	latest int
}

// Summary gathers denials. The zero value is empty.
type Summary struct {
	groups   map[groupKey]*Group
	ownPorts map[uint16]bool
	added    int
}

type groupKey struct{ rule, flag, place string }

func (g Group) key() groupKey {
	key := groupKey{g.Decision.Rule, g.Decision.Flag, g.place()}
	if wide(key.place) {
		key.place = g.Target
	}
	return key
}

// Add counts a denial, unless it is routine.
func (s *Summary) Add(d Denial) {
	if d.Routine() {
		return
	}
	s.added++
	next := Group{[]policy.Op{d.Op}, d.Target, false, 1, d.Decision, s.added}
	key := next.key()
	if known := s.groups[key]; known != nil {
		known.absorb(next)
		return
	}
	if s.groups == nil {
		s.groups = map[groupKey]*Group{}
	}
	if len(s.groups) == maxGroups {
		s.compact()
	}
	s.groups[key] = &next
}

// Listening notes a port that the run has opened. Refused attempts to reach it
// were only waiting for it, and drop out of the summary.
func (s *Summary) Listening(port uint16) {
	if s.ownPorts == nil {
		s.ownPorts = map[uint16]bool{}
	}
	s.ownPorts[port] = true
}

func (s *Summary) compact() {
	groups := s.Groups()
	clear(s.groups)
	for _, g := range groups[max(0, len(groups)-maxGroups/2):] {
		s.groups[g.key()] = &g
	}
}

// Groups returns the merged groups, the latest last.
func (s *Summary) Groups() []Group {
	var all []Group
	byRule := map[groupKey][]Group{}
	for key, g := range s.groups {
		if key.place = ""; g.isFile() {
			byRule[key] = append(byRule[key], *g)
		} else if address, err := netip.ParseAddrPort(g.Target); err != nil || !address.Addr().IsLoopback() || !s.ownPorts[address.Port()] {
			all = append(all, *g)
		}
	}
	for _, groups := range byRule {
		all = append(all, merge(groups)...)
	}
	slices.SortFunc(all, func(a, b Group) int { return cmp.Compare(a.latest, b.latest) })
	return all
}

// merge joins the file groups of one rule: those in a folder that has a group
// already, and then the closest neighbours while there are too many.
func merge(groups []Group) []Group {
	sortKey := func(g Group) string { return strings.ReplaceAll(g.Target, "/", "\x00") }
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(sortKey(a), sortKey(b)) })
	perPlace := map[string]int{}
	for _, g := range groups {
		perPlace[g.place()]++
	}
	for depth := math.MaxInt; depth > 0; {
		groups = join(groups, func(a, b Group, common string) bool {
			direct := common == a.place() || common == b.place()
			if wide(common) {
				return direct && perPlace[common] > foldersPerRule
			}
			return direct || strings.Count(common, "/") >= depth
		})
		depth = 0
		for i := 1; i < len(groups) && len(groups) > foldersPerRule; i++ {
			if common := commonFolder(groups[i-1].Target, groups[i].Target); !wide(common) {
				depth = max(depth, strings.Count(common, "/"))
			}
		}
	}
	return groups
}

// join merges the neighbours of a sorted list that lie one within the other, or that belong together.
func join(groups []Group, belong func(a, b Group, common string) bool) []Group {
	var joined []Group
	for _, g := range groups {
		for len(joined) > 0 {
			last := joined[len(joined)-1]
			if common := commonFolder(last.Target, g.Target); common != last.Target && common != g.Target && !belong(last, g, common) {
				break
			}
			last.absorb(g)
			g, joined = last, joined[:len(joined)-1]
		}
		joined = append(joined, g)
	}
	return joined
}

// wide spots /, a top-level folder or a whole home, which no flag should open just to save a line.
func wide(folder string) bool {
	parent := path.Dir(folder)
	return parent == "/" || parent == "/home" || parent == "/Users" || folder == "/dev/shm"
}

func (g Group) isFile() bool {
	folder := path.Dir(g.Target)
	device := policy.Within(folder, "/dev") && !policy.Within(g.Target, "/dev/shm")
	return path.IsAbs(g.Target) && g.Ops[0] != policy.Connect && g.Ops[0] != policy.Signal && !device
}

// place is what a denial shares with the others of its group.
func (g Group) place() string {
	if g.isFile() && !g.Several {
		return path.Dir(g.Target)
	}
	return g.Target
}

func (g *Group) absorb(other Group) {
	for _, op := range other.Ops {
		if !slices.Contains(g.Ops, op) {
			g.Ops = append(slices.Clip(g.Ops), op)
		}
	}
	if g.Several = g.Several || other.Several; g.Target != other.Target {
		g.Target, g.Several, g.Decision.Needs = commonFolder(g.Target, other.Target), true, ""
	}
	g.Count += other.Count
	g.latest = max(g.latest, other.latest)
}

func commonFolder(a, b string) string {
	for !policy.Within(b, a) {
		a = path.Dir(a)
	}
	return a
}

// String is one line, safe for a terminal.
func (g Group) String() string {
	ops := make([]string, len(g.Ops))
	for i, op := range g.Ops {
		ops[i] = string(op)
	}
	what := g.Target
	if g.Several {
		what = fmt.Sprintf("%d times under %s", g.Count, g.Target)
	} else if g.Count > 1 {
		what = fmt.Sprintf("%s, %d times", g.Target, g.Count)
	}
	return text.Visible(fmt.Sprintf("denied %s %s (%s): %s", strings.Join(ops, ", "), what, g.Decision.Rule, g.Decision.Hint(g.Target)))
}

// Report returns the latest groups, a line each, or "" if there are none.
func Report(groups []Group) string {
	var report strings.Builder
	if left := len(groups) - maxLines; left > 0 {
		fmt.Fprintf(&report, "enforce: %d earlier groups of denials are in the log: enforce audit show --decision deny\n", left)
		groups = groups[left:]
	}
	for _, g := range groups {
		fmt.Fprintf(&report, "enforce: %s\n", g)
	}
	return report.String()
}
