package collector

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"enforce/bpf"
	"enforce/internal/host"
	"enforce/policy"
)

// impose compiles a run's rules with these added, and gives them to the kernel.
func (r *run) impose(imposed policy.Files) error {
	c := r.collector
	// One at a time, or a user's runs could each take all that is left of the quota.
	compiling := &c.compiling[r.Owner%len(c.compiling)]
	compiling.Lock()
	defer compiling.Unlock()
	c.mu.Lock()
	room := c.left(r.Owner).plus(1, r.usage)
	c.mu.Unlock()
	rules, weight, err := r.Snapshot.Compile(imposed, room.bytes)
	if err == nil && c.Entry.Decides() {
		err = c.kernel.SetRules(r.Ticket, bpf.Run{
			Rules: rules, Share: r.Share, Workspace: r.Snapshot.Host.Workspace, UID: r.UID, SupervisorUID: r.Owner, Room: room.entries,
		})
	}
	if errors.Is(err, host.ErrTooLarge) || errors.Is(err, bpf.ErrNoRoom) || c.kernel.Size(r.Ticket) > room.entries {
		return fmt.Errorf("the runs of user %d would have more rules than one user may; end some, or use fewer rules", r.Owner)
	} else if err != nil {
		return err
	}
	r.rules.Store(rules)
	c.mu.Lock()
	defer c.mu.Unlock()
	now := usage{runs: 1, entries: c.kernel.Size(r.Ticket), bytes: weight}
	c.give(r.Owner, r.usage.plus(-1, now))
	r.usage, r.Imposed = now, imposed
	return nil
}

// imposedOn returns the machine's rules for a user. A rule on ~ also covers the
// account's real home, so that setting HOME does not lift it.
func (c *Collector) imposedOn(uid int) (files policy.Files, err error) {
	if c.Imposed == nil {
		return files, nil
	}
	system, err := c.Imposed()
	if err != nil || len(system.Deny)+len(system.Protect) == 0 {
		return files, err
	}
	var home string
	if slices.ContainsFunc(slices.Concat(system.Deny, system.Protect), func(p policy.Pattern) bool { return strings.HasPrefix(string(p), "~") }) {
		if home, err = homeOf(uid); err != nil {
			return files, err
		}
	}
	expand := func(patterns []policy.Pattern) []policy.Pattern {
		expanded := slices.Clone(patterns)
		for _, pattern := range patterns {
			if rest, ok := strings.CutPrefix(string(pattern), "~"); ok && strings.HasPrefix(home, "/") {
				expanded = append(expanded, policy.Literal(home)+policy.Pattern(rest))
			}
		}
		return expanded
	}
	return policy.Files{Deny: expand(system.Deny), Protect: expand(system.Protect)}, nil
}

// Reload gives live runs the machine's present rules, where hooks alone hold them.
// It returns the runs that keep the rules that they had.
func (c *Collector) Reload() (kept []string, err error) {
	if _, err = c.imposedOn(0); err != nil {
		return nil, err
	}
	for _, r := range c.list() {
		imposed, err := c.imposedOn(r.Owner)
		if r.life.Lock(); !r.ended {
			wholly := err == nil && r.Snapshot != nil && c.Entry.Decides() && r.impose(imposed) == nil && c.save(r) == nil && r.Share == bpf.NoFiles
			if !wholly {
				kept = append(kept, r.Run)
			}
		}
		r.life.Unlock()
	}
	return kept, nil
}

// homeOf also asks the machine's name services, which this program cannot call by itself.
// It returns "" for a user without an account, who has only $HOME.
func homeOf(uid int) (string, error) {
	if home := host.LookupAccount(strconv.Itoa(uid)).Home; home != "" {
		return home, nil
	}
	const noSuchAccount = 2 // getent's exit status
	ctx, giveUp := context.WithTimeout(context.Background(), 5*time.Second)
	defer giveUp()
	getent := exec.CommandContext(ctx, "getent", "passwd", strconv.Itoa(uid))
	entry, err := getent.Output()
	if errors.Is(err, exec.ErrNotFound) || getent.ProcessState.ExitCode() == noSuchAccount {
		return "", nil
	}
	fields := strings.Split(string(entry), ":")
	if err == nil && len(fields) != 7 {
		err = errors.New("its answer is no account")
	}
	if err != nil {
		return "", fmt.Errorf("the machine's rules on ~ need the home of user %d; see that `getent passwd %[1]d` works: %w", uid, err)
	}
	return fields[5], nil
}
