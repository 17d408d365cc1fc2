// Package refusal turns a run's denials into a few lines that help.
package refusal

import (
	"path"
	"slices"
	"strings"

	"enforce/audit"
	"enforce/internal/secret"
	"enforce/policy"
)

// Denial is one operation that a guard refused.
type Denial struct {
	Op       policy.Op
	Target   string
	Decision policy.Decision
	PID      int
	Exe      string
	Argv     []string
	// Probe says that the guard knows the attempt for one that programs make in passing.
	Probe bool
}

// Routine reports whether programs make this attempt in passing and get on
// without it. Such a denial is logged, but is not worth a line on the terminal.
// The answer rests on names that a program can fake, so it never decides anything.
func (d Denial) Routine() bool {
	program, name := path.Base(d.Exe), path.Base(d.Target)
	switch {
	case d.Probe:
		return true
	case strings.HasPrefix(d.Decision.Rule, "credentials:"):
		return false
	case d.Op == policy.Connect:
		return mentions(d.Target, "/nscd/", "/systemd/userdb/", "/systemd/journal/", "/sss/pipes/", "/dev/log")
	case strings.HasPrefix(d.Target, "/proc/"):
		return slices.Contains([]string{"ps", "pgrep", "pkill", "pidof", "top", "lsof", "ss", "fuser"}, program)
	case d.Op == policy.Read:
		return mentions(d.Target, "/.terminfo", "/locale/", "/.inputrc", "/.config/go/")
	case program == "git" && name == "index.lock":
		return slices.ContainsFunc(d.Argv, func(word string) bool { return word == "status" || word == "diff" || word == "describe" })
	case program == "git" && (d.Op == policy.Metadata || d.Op == policy.Link):
		return mentions(d.Target, "/objects/") // it writes or copies the object instead
	case (program == "go" || program == "top" || mentions(d.Exe, "/pkg/tool/")) && strings.HasSuffix(strings.TrimSuffix(d.Target, "/go"), "/.config"):
		return true // on the way to a folder that it does without
	case d.Op == policy.Delete && program == "rm":
		return false
	}
	return mentions(d.Target, "/__pycache__", "/go/telemetry", "/.bash_history", "/.zsh_history", "/.python_history",
		"/.node_repl_history", "/.lesshs", "/.wget-hsts", "/.viminf", "/.config/procps", "/hsperfdata_")
}

func mentions(target string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(target, part) })
}

// Redacted returns the denial without the secrets that its names may hold.
func (d Denial) Redacted(r secret.Redactor) Denial {
	d.Target, d.Exe, d.Decision.Needs = r.Values(d.Target), r.Values(d.Exe), policy.Pattern(r.Values(string(d.Decision.Needs)))
	return d
}

// Event returns the denial's part of a line of the log.
func (d Denial) Event() audit.Event {
	return audit.Event{
		PID: d.PID, Exe: d.Exe, Op: audit.Op(d.Op), Target: d.Target, Decision: audit.Deny, Rule: d.Decision.Rule, Hint: d.Decision.Hint(d.Target),
	}
}
