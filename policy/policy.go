// Package policy says what a run may do.
//
// A [Policy] comes from TOML files and flags. [Compile] binds it to a machine,
// and [Rules.Decide] is the one function that judges an operation. The package
// makes no system calls: what it needs to know arrives in a [Host] and in [Facts].
package policy

import (
	"cmp"
	"maps"
	"slices"
)

// Policy is one source of rules, or several merged. The zero value is the default policy.
type Policy struct {
	Mode      Mode      `toml:"mode,omitempty" json:"mode,omitzero"`
	Files     Files     `toml:"files,omitempty" json:"files,omitzero"`
	Network   Network   `toml:"network,omitempty" json:"network,omitzero"`
	Env       Env       `toml:"env,omitempty" json:"env,omitzero"`
	Limits    Limits    `toml:"limits,omitempty" json:"limits,omitzero"`
	Approvals Approvals `toml:"approvals,omitempty" json:"approvals,omitzero"`
}

// Files widens and narrows what the mode allows. Deny and Protect beat every allow.
type Files struct {
	ReadScope ReadScope `toml:"read_scope,omitempty" json:"read_scope,omitzero"`
	Read      []Pattern `toml:"read,omitempty" json:"read,omitzero"`
	Write     []Pattern `toml:"write,omitempty" json:"write,omitzero"`
	Protect   []Pattern `toml:"protect,omitempty" json:"protect,omitzero"`
	Deny      []Pattern `toml:"deny,omitempty" json:"deny,omitzero"`
	Git       GitLevel  `toml:"git,omitempty" json:"git,omitzero"`
}

// Network lists what a run may reach besides its own sockets.
type Network struct {
	Allow    []Endpoint        `toml:"allow,omitempty" json:"allow,omitzero"`
	Deny     []Endpoint        `toml:"deny,omitempty" json:"deny,omitzero"`
	Unix     []Pattern         `toml:"unix,omitempty" json:"unix,omitzero"`
	Hosts    map[string]string `toml:"hosts,omitempty" json:"hosts,omitzero"`
	Resolver string            `toml:"resolver,omitempty" json:"resolver,omitzero"`
	CAFile   string            `toml:"ca_file,omitempty" json:"ca_file,omitzero"`
	HTTP     []HTTPRule        `toml:"http,omitempty" json:"http,omitzero"`
}

// HTTPRule narrows what an allowed host may be used for.
type HTTPRule struct {
	Host    string            `toml:"host" json:"host"`
	Methods []string          `toml:"methods,omitempty" json:"methods,omitzero"`
	Paths   []string          `toml:"paths,omitempty" json:"paths,omitzero"`
	Headers map[string]string `toml:"headers,omitempty" json:"headers,omitzero"`
}

// Env chooses the command's environment variables.
type Env struct {
	Inherit               Inherit           `toml:"inherit,omitempty" json:"inherit,omitzero"`
	Exclude               []NamePattern     `toml:"exclude,omitempty" json:"exclude,omitzero"`
	IncludeOnly           []NamePattern     `toml:"include_only,omitempty" json:"include_only,omitzero"`
	Pass                  []string          `toml:"pass,omitempty" json:"pass,omitzero"`
	Set                   map[string]string `toml:"set,omitempty" json:"set,omitzero"`
	IgnoreDefaultExcludes *bool             `toml:"ignore_default_excludes,omitempty" json:"ignore_default_excludes,omitzero"`
}

// Limits are counted over the whole process tree. Zero means no limit.
type Limits struct {
	CPU    Duration `toml:"cpu,omitempty" json:"cpu,omitzero"`
	Wall   Duration `toml:"wall,omitempty" json:"wall,omitzero"`
	Memory Size     `toml:"memory,omitempty" json:"memory,omitzero"`
	Pids   Count    `toml:"pids,omitempty" json:"pids,omitzero"`
	Output Size     `toml:"output,omitempty" json:"output,omitzero"`
	Disk   Size     `toml:"disk,omitempty" json:"disk,omitzero"`
}

// Approvals says when a run stops to ask.
type Approvals struct {
	Policy   AskPolicy `toml:"policy,omitempty" json:"policy,omitzero"`
	Reviewer string    `toml:"reviewer,omitempty" json:"reviewer,omitzero"`
}

// Merge lays next over p: lists append and single values replace.
func (p Policy) Merge(next Policy) Policy {
	p.Env.Set = maps.Clone(p.Env.Set)
	for _, name := range next.Env.Pass {
		delete(p.Env.Set, name)
	}
	return Policy{
		Mode: cmp.Or(next.Mode, p.Mode),
		Files: Files{
			ReadScope: cmp.Or(next.Files.ReadScope, p.Files.ReadScope),
			Read:      slices.Concat(p.Files.Read, next.Files.Read),
			Write:     slices.Concat(p.Files.Write, next.Files.Write),
			Protect:   slices.Concat(p.Files.Protect, next.Files.Protect),
			Deny:      slices.Concat(p.Files.Deny, next.Files.Deny),
			Git:       cmp.Or(next.Files.Git, p.Files.Git),
		},
		Network: Network{
			Allow:    slices.Concat(p.Network.Allow, next.Network.Allow),
			Deny:     slices.Concat(p.Network.Deny, next.Network.Deny),
			Unix:     slices.Concat(p.Network.Unix, next.Network.Unix),
			Hosts:    mergeTables(p.Network.Hosts, next.Network.Hosts),
			Resolver: cmp.Or(next.Network.Resolver, p.Network.Resolver),
			CAFile:   cmp.Or(next.Network.CAFile, p.Network.CAFile),
			HTTP:     slices.Concat(p.Network.HTTP, next.Network.HTTP),
		},
		Env: Env{
			Inherit:               cmp.Or(next.Env.Inherit, p.Env.Inherit),
			Exclude:               slices.Concat(p.Env.Exclude, next.Env.Exclude),
			IncludeOnly:           slices.Concat(p.Env.IncludeOnly, next.Env.IncludeOnly),
			Pass:                  slices.Concat(p.Env.Pass, next.Env.Pass),
			Set:                   mergeTables(p.Env.Set, next.Env.Set),
			IgnoreDefaultExcludes: cmp.Or(next.Env.IgnoreDefaultExcludes, p.Env.IgnoreDefaultExcludes),
		},
		Limits: Limits{
			CPU:    cmp.Or(next.Limits.CPU, p.Limits.CPU),
			Wall:   cmp.Or(next.Limits.Wall, p.Limits.Wall),
			Memory: cmp.Or(next.Limits.Memory, p.Limits.Memory),
			Pids:   cmp.Or(next.Limits.Pids, p.Limits.Pids),
			Output: cmp.Or(next.Limits.Output, p.Limits.Output),
			Disk:   cmp.Or(next.Limits.Disk, p.Limits.Disk),
		},
		Approvals: Approvals{
			Policy:   cmp.Or(next.Approvals.Policy, p.Approvals.Policy),
			Reviewer: cmp.Or(next.Approvals.Reviewer, p.Approvals.Reviewer),
		},
	}
}

// WithDefaults fills in the single values that no source has set.
func (p Policy) WithDefaults() Policy {
	return Policy{
		Mode:  WorkspaceWrite,
		Files: Files{ReadScope: ReadAll, Git: GitRead},
		Env:   Env{Inherit: InheritAll},
	}.Merge(p)
}

func mergeTables(base, next map[string]string) map[string]string {
	if len(base) == 0 {
		return maps.Clone(next)
	}
	merged := maps.Clone(base)
	maps.Copy(merged, next)
	return merged
}
