package bpf

import (
	"strings"

	"enforce/policy"
)

// Share is how much of a run's work the hooks leave to the broker. The broker
// always binds ports, and answers the calls that no hook sees.
type Share uint8

// The shares. Each includes the one before.
const (
	NoFiles Share = iota
	// Changes leaves reading, executing, connecting and signalling to the hooks.
	Changes
	// Everything leaves them only signals, and the part of a backstop.
	Everything
)

const (
	maxDepth     = int(hooksLimitLIMIT_DEPTH)
	maxEndpoints = int(hooksLimitLIMIT_ENDPOINTS)
	maxNamed     = 64 // a bit for each
)

// ShareOf returns the least that the broker must do for every rule to hold.
func ShareOf(rules *policy.Rules) Share {
	if rules.IgnoresCase() || len(rules.Ranges()) > maxEndpoints {
		return Everything
	}
	files := rules.Policy().Files
	share, named := NoFiles, 0
	if files.Git == policy.GitCommit {
		share = Changes
	}
	for line := range rules.Lines() {
		if line.Shape == policy.Named && line.Path != "" {
			named++
		}
		switch {
		case named > maxNamed:
			return Everything
		case expressible(line):
		case line.Effect == policy.Protected:
			share = Changes
		case files.ReadScope != policy.ReadAll || policy.Within(line.Path, "/dev"): // then a grant also decides reads
			return Everything
		case line.Effect == policy.Writable:
			share = Changes
		case line.Effect != policy.Readable:
			return Everything
		}
	}
	return share
}

// expressible reports whether the tree of rules can say exactly what the line does.
func expressible(line policy.Line) bool {
	grants := line.Effect == policy.Readable || line.Effect == policy.Writable || line.Effect == policy.Reachable
	return line.Shape != policy.Glob && (line.Shape != policy.Named || !grants) && strings.Count(line.Path, "/") <= maxDepth
}
