package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"enforce/internal/host"
	"enforce/internal/origin"
	"enforce/policy"
)

// boundary is a Spec worked out for this machine.
type boundary struct {
	*host.Host
	policy     policy.Policy
	resultFile string // absolute, or ""
	rules      *policy.Rules
	origins    *origin.Tracker
}

// survey looks at the machine and changes nothing.
func survey(spec Spec, id string) (*boundary, error) {
	if spec.Env == nil {
		spec.Env = os.Environ()
	}
	machine, err := host.Inspect(host.ParseEnvironment(spec.Env), spec.Workspace, spec.User)
	if err != nil {
		return nil, err
	}
	b := &boundary{Host: machine, policy: spec.Policy.WithDefaults()}
	if b.policy.Mode == policy.ReadOnly {
		b.Cache = ""
	} else {
		b.ChooseTemp("enforce-" + id[len(id)-10:])
	}
	if b.Log, err = b.ownFile(cmp.Or(spec.Audit, b.Places.AuditLog())); err != nil {
		return nil, err
	}
	if info, err := os.Stat(b.Log); err == nil && !info.Mode().IsRegular() {
		return nil, logFailure(fmt.Errorf("%s is not a regular file", b.Log))
	}
	private := slices.Clone(spec.Private)
	if spec.Result != "" {
		if b.resultFile, err = b.ownFile(spec.Result); err != nil {
			return nil, err
		}
		private = append(private, b.resultFile)
	}
	// A run that replaced this program would own the next one.
	if self, err := os.Executable(); err == nil {
		private = append(private, self)
		b.Tools = []string{self}
	}
	for _, name := range private {
		if name, err = b.Absolute(name); err != nil {
			return nil, err
		}
		// A pipe or a device holds nothing to protect, and may be the command's own output.
		if info, err := os.Stat(name); err != nil || info.Mode().IsRegular() || info.IsDir() {
			b.Private = append(b.Private, name)
		}
	}
	b.origins = origin.NewTracker(b.Ledger, b.Repository)
	return b, nil
}

// ownFile checks a file that the supervisor is about to write, and makes its name absolute.
func (b *boundary) ownFile(name string) (string, error) {
	name, err := b.Absolute(name)
	if err == nil && !policy.Within(b.Home, b.Workspace) { // there, symlinks are the user's dotfiles
		_, err = b.Trusted(name)
	}
	return name, err
}

func (b *boundary) compile() (err error) {
	b.rules, err = policy.Compile(b.policy, b.Host.Host)
	return err
}

// checkHeld refuses a run whose policy asks for more than its guard can hold.
func checkHeld(guard Guard, p policy.Policy) error {
	if guard != "" && guard != Auto && guard != Broker {
		return fmt.Errorf("this enforce has no guard %q; use --guard auto or --guard broker", guard)
	}
	unheld := func(rule, fix string) error { return fmt.Errorf("the broker guard cannot hold %s; %s", rule, fix) }
	var errs []error
	for _, endpoint := range slices.Concat(p.Network.Allow, p.Network.Deny) {
		if endpoint.Named() {
			errs = append(errs, unheld(fmt.Sprintf("the network rule %q, which goes by name", endpoint), `use an address, localhost:PORT or "*"`))
		}
	}
	for _, key := range []struct {
		name string
		set  bool
	}{
		{"network.hosts", len(p.Network.Hosts) > 0},
		{"network.resolver", p.Network.Resolver != ""},
		{"network.ca_file", p.Network.CAFile != ""},
		{"network.http", len(p.Network.HTTP) > 0},
		{"limits.disk", p.Limits.Disk > 0},
		{"approvals.policy", p.Approvals.Policy != "" && p.Approvals.Policy != policy.AskNever},
		{"approvals.reviewer", p.Approvals.Reviewer != ""},
	} {
		if key.set {
			errs = append(errs, unheld(key.name, "remove that key from the policy"))
		}
	}
	return errors.Join(errs...)
}
