package policy

import (
	"encoding"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Rules is a policy bound to a host. It never changes, so any goroutine may use it.
type Rules struct {
	policy Policy
	host   Host
	shared []string

	readable, writable, sockets ruleSet
	hidden                      ruleSet // neither read nor changed
	protected                   ruleSet // never changed
	reserved                    ruleSet // never changed, except in the run's own folders
	gitFolders                  ruleSet // like reserved, as far as the git level says
	pinned                      ruleSet // stay where they are, whatever happens beneath them
	control                     ruleSet // sockets that no rule opens

	allowed, refused []endpoint
}

// Compile binds a policy to a host.
func Compile(p Policy, host Host) (*Rules, error) {
	p = p.WithDefaults()
	if err := p.normalise(); err != nil {
		return nil, err
	}
	r := &Rules{
		policy: p, host: host, pinned: newRuleSet(host.IgnoreCase, 0),
		readable: newRuleSet(false, 0), writable: newRuleSet(false, 0), sockets: newRuleSet(false, 0), control: newRuleSet(false, 0),
		hidden: newRuleSet(host.IgnoreCase, credentialsPerHome*(1+len(host.OtherHomes))), protected: newRuleSet(host.IgnoreCase, 0),
		// Some volume beneath the workspace may ignore case, and nobody needs a folder named .GIT.
		reserved: newRuleSet(true, 0), gitFolders: newRuleSet(true, 0),
	}
	r.hideCredentials()
	r.protectDefaults()
	r.grantDefaults()
	if err := errors.Join(r.addFileRules(), r.addNetworkRules()); err != nil {
		return nil, err
	}
	if hiding := r.hidden.match(host.Workspace); hiding != nil {
		return nil, fmt.Errorf("the workspace %s is closed by the rule %q; choose another with --workspace",
			host.Workspace, hiding.decision.Rule)
	}
	if p.Files.Git == GitCommit && host.Repository.Reftable {
		return nil, errors.New(`git = "commit" cannot tell branches apart in a reftable repository; ` +
			`use --git write, or run "git refs migrate --ref-format=files"`)
	}
	return r, nil
}

// Policy returns the policy with its defaults filled in.
func (r *Rules) Policy() Policy { return r.policy }

// normalise holds values set from Go to the same checks as those from a file.
func (p *Policy) normalise() error {
	check := func(key, value string, field encoding.TextUnmarshaler) error {
		if err := field.UnmarshalText([]byte(value)); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		return nil
	}
	if l := p.Limits; min(int64(l.CPU), int64(l.Wall), int64(l.Memory), int64(l.Pids), int64(l.Output)) < 0 {
		return errors.New("limits: a limit cannot be negative; leave it zero for none")
	}
	if p.Limits.Memory > 0 && p.Limits.Memory < 1<<20 {
		return fmt.Errorf("limits.memory: no program fits in %d bytes; add a unit, as in 256M", p.Limits.Memory)
	}
	return errors.Join(
		check("mode", string(p.Mode), &p.Mode),
		check("files.read_scope", string(p.Files.ReadScope), &p.Files.ReadScope),
		check("files.git", string(p.Files.Git), &p.Files.Git),
		check("env.inherit", string(p.Env.Inherit), &p.Env.Inherit),
		p.Env.validate(),
	)
}

// restrict covers a path as written and as resolved, and pins the symlinks
// between the two: replacing one would move the path out from under its rule.
func (r *Rules) restrict(set ruleSet, written string, names glob, d Decision) (target string) {
	target, via := r.host.Links.Resolve(written)
	if target == "/dev/null" && len(via) > 0 {
		target = via[len(via)-1] // a dotfile switched off, not a secret stored there
	}
	set.add(target, names, d)
	for _, link := range via {
		r.pinned.add(link, nil, d)
	}
	if written = path.Clean(written); written != target {
		set.add(written, names, d)
	}
	return target
}

func (r *Rules) hideCredentials() {
	hide := func(folder, store string) {
		written := path.Clean(folder + "/" + store)
		d := deny("credentials: "+r.abbreviate(written), "credentials stay outside the boundary; do this step outside the run")
		for _, link := range r.host.Links.FilesIn(r.restrict(r.hidden, written, nil, d)) {
			r.restrict(r.hidden, link, nil, d)
		}
	}
	homes := append([]string{r.host.Home}, r.host.OtherHomes...)
	for _, home := range homes {
		for _, store := range homeCredentials {
			hide(home, store)
		}
	}
	for _, movable := range movableCredentials {
		folders := strings.Split(r.host.Getenv(movable.variable), ":")
		folders = slices.DeleteFunc(folders, func(f string) bool { return !path.IsAbs(f) || Within(f, "/dev") })
		for _, home := range homes {
			if movable.usual != "" {
				folders = append(folders, path.Join(home, movable.usual))
			}
		}
		for _, folder := range folders {
			for _, store := range movable.stores {
				hide(folder, store)
			}
		}
	}
}

func (r *Rules) protectDefaults() {
	own := deny("protected: enforce's own files", "change it from outside the run")
	for _, private := range r.host.Private {
		r.restrict(r.reserved, private, nil, own)
	}
	for _, log := range r.host.Logs {
		log = r.restrict(r.protected, log, nil, own)
		r.protected.add(log+".lock", nil, own)
		r.protected.add(path.Dir(log), glob{string(Literal(path.Base(log))) + ".[0-9]*"}, own).numbered = log + "."
	}
	for _, socket := range r.host.Control {
		target, _ := r.host.Links.Resolve(socket)
		r.control.add(target, nil, deny("network: enforce's own socket", "use enforce why, or do this step outside the run"))
		r.restrict(r.reserved, socket, nil, own)
	}
	for _, name := range agentFolders {
		r.reserveName(r.reserved, name, deny("protected: "+name, "agents' settings are changed from outside the run"))
	}
	if r.policy.Files.Git != GitWrite {
		r.reserveName(r.gitFolders, ".git", gitProtected)
		for _, folder := range r.host.Repository.folders() {
			r.restrict(r.gitFolders, folder, nil, gitProtected)
		}
	}
	for _, root := range []string{r.host.Workspace, r.host.Temp, r.host.Cache} {
		if root != "" {
			r.pinned.add(root, nil, deny("protected: the run's own folders", "change what is inside it instead"))
		}
	}
}

// reserveName covers a name at any depth of the workspace, and the target of the one at the top.
func (r *Rules) reserveName(set ruleSet, name string, d Decision) {
	set.add(r.host.Workspace, glob{"**", name}, d)
	top := path.Join(r.host.Workspace, name)
	if target, _ := r.host.Links.Resolve(top); target != top && !Within(r.host.Workspace, target) {
		r.restrict(set, top, nil, d)
	}
}

func (r *Rules) grantDefaults() {
	grant := func(set ruleSet, folder, name string) {
		if folder != "" {
			set.add(folder, nil, allow(name))
		}
	}
	repository := r.host.Repository
	if r.policy.Files.ReadScope == ReadAll {
		grant(r.readable, "/", "read_scope: all")
	} else {
		for _, folder := range slices.Concat(systemFolders, r.host.Tools) {
			target, _ := r.host.Links.Resolve(folder)
			grant(r.readable, target, "read_scope: system")
		}
		grant(r.readable, r.host.Workspace, "workspace")
		for _, folder := range repository.granted() {
			grant(r.readable, folder, "the workspace's repository")
		}
	}
	if r.policy.Mode == ReadOnly {
		return
	}
	if r.policy.Mode == FullAccess {
		grant(r.writable, "/", "mode: "+string(FullAccess))
	}
	grant(r.writable, r.host.Workspace, "workspace")
	grant(r.writable, r.host.Temp, "the run's $TMPDIR")
	grant(r.writable, r.host.Cache, "the workspace's cache")
	if r.policy.Files.Git != GitRead {
		for _, folder := range repository.granted() {
			grant(r.writable, folder, "git: "+string(r.policy.Files.Git))
		}
	}
	for _, folder := range sharedFolders {
		target, _ := r.host.Links.Resolve(folder)
		r.shared = append(r.shared, target)
	}
}

func (r *Rules) addFileRules() error {
	files := r.policy.Files
	for _, list := range []struct {
		key      string
		patterns []Pattern
		set      ruleSet
		advice   string // empty for a list that allows
	}{
		{"read", files.Read, r.readable, ""},
		{"write", files.Write, r.writable, ""},
		{"unix", r.policy.Network.Unix, r.sockets, ""},
		{"protect", files.Protect, r.protected, "work on a copy under another name, or remove the protect rule"},
		{"deny", files.Deny, r.hidden, "do without it, or remove the deny rule"},
	} {
		for _, pattern := range list.patterns {
			if err := pattern.validate(); err != nil {
				return fmt.Errorf("%s: %w", list.key, err)
			}
			anchor, names := pattern.split()
			name := list.key + ": " + string(pattern)
			if list.advice != "" {
				r.restrict(list.set, r.host.Expand(anchor), names, deny(name, list.advice))
				continue
			}
			target, err := r.host.TrustedGrant(r.host.Expand(anchor), r.policy)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			list.set.add(target, names, allow(name))
		}
	}
	return nil
}

func (r *Rules) abbreviate(p string) string {
	if r.host.Home != "/" && Within(p, r.host.Home) {
		return "~" + p[len(r.host.Home):]
	}
	return p
}
