package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"enforce/internal/host"
	"enforce/internal/origin"
	"enforce/internal/text"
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
	if err = b.chooseOwnFiles(spec); err != nil {
		return nil, err
	}
	private := slices.Clone(spec.Private)
	// A run that replaced this program would own the next one.
	if self, err := os.Executable(); err == nil {
		private = append(private, self)
		b.Tools = []string{self}
	}
	for _, name := range private {
		if name, err = b.Absolute(name); err != nil {
			return nil, err
		}
		if !isDescriptor(name) { // as from --policy <(...)
			b.Private = append(b.Private, name)
		}
	}
	b.origins = origin.NewTracker(b.Ledger, b.Repository)
	return b, nil
}

// chooseOwnFiles checks the log and the result file, which the supervisor writes with no rule to hold it back.
func (b *boundary) chooseOwnFiles(spec Spec) (err error) {
	vet := func(name string) (absolute, resolved string, err error) {
		if absolute, err = b.Absolute(name); err == nil {
			resolved, err = b.TrustedFile(absolute, b.policy)
		}
		return absolute, resolved, err
	}
	// No run could have redirected the default log, since each protects the way to it.
	log := b.Places.AuditLog()
	if spec.Audit != "" {
		if log, _, err = vet(spec.Audit); err != nil {
			return err
		}
	}
	b.Logs = []string{log}
	if info, err := os.Stat(log); err == nil && !info.Mode().IsRegular() {
		return logFailure(fmt.Errorf("%s is not a regular file", log))
	}
	if spec.Result == "" {
		return nil
	}
	var resolved string
	if b.resultFile, resolved, err = vet(spec.Result); err != nil || isDescriptor(b.resultFile) {
		return err
	}
	for _, name := range append([]string{log}, spec.Private...) {
		name, _ = b.Absolute(name) // it fails again, and is reported, below
		if taken, _ := b.Links.Resolve(name); taken == resolved {
			return errors.New("the result would replace the log or a policy; choose another file with --result")
		}
	}
	b.Private = append(b.Private, b.resultFile)
	return nil
}

// isDescriptor spots /dev/stdout and its kin.
func isDescriptor(name string) bool {
	return strings.HasPrefix(name, "/dev/std") || policy.Within(name, "/dev/fd") || policy.Within(name, "/proc/self/fd")
}

func (b *boundary) compile() (err error) {
	if b.rules, err = policy.Compile(b.policy, b.Host.Host); err != nil {
		return err
	}
	// A run may have closed such a folder to hide a symlink from the rules, and can open it again.
	for _, folder := range b.Unsearchable() {
		var stat unix.Stat_t
		if unix.Stat(folder, &stat) == nil && int(stat.Uid) == b.Account.UID {
			return fmt.Errorf("the rules beneath %s cannot be resolved, since it may not be searched; run: chmod u+x %s", folder, text.Shell(folder))
		}
	}
	return nil
}

// checkHeld refuses a run whose policy asks for more than its guard can hold.
func checkHeld(guard Guard, p policy.Policy) error {
	if guard != "" && guard != Auto && guard != Broker && guard != BPF {
		return fmt.Errorf("this enforce has no guard %q; use --guard auto, bpf or broker", guard)
	}
	unheld := func(rule, fix string) error { return fmt.Errorf("no guard can hold %s; %s", rule, fix) }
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
