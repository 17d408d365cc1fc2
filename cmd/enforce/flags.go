package main

import (
	"encoding"
	goflag "flag"
	"strings"

	"github.com/urfave/cli/v2"

	"enforce/policy"
	"enforce/sandbox"
)

// boundaryFlags are the flags that describe a run, for each command that takes one.
type boundaryFlags struct {
	spec   sandbox.Spec
	policy policy.Policy
}

// setter is a flag's value, which goes straight to where it belongs.
type setter func(string) error

// valueFlag is a flag with one name, which spares it the library's regular expression on each look at that name.
type valueFlag struct {
	cli.GenericFlag
	set setter
}

func (f *valueFlag) Names() []string { return []string{f.Name} }

func (f *valueFlag) Apply(set *goflag.FlagSet) error {
	set.Func(f.Name, f.Usage, f.set)
	return nil
}

func flag(name, usage string, set setter) cli.Flag {
	return &valueFlag{cli.GenericFlag{Name: name, Usage: usage}, set}
}

func parsed(value encoding.TextUnmarshaler) setter {
	return func(text string) error { return value.UnmarshalText([]byte(text)) }
}

func plain[T ~string](value *T) setter {
	return func(text string) error {
		*value = T(text)
		return nil
	}
}

func appended[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](list *[]T) setter {
	return func(text string) error {
		*list = append(*list, *new(T))
		return parsed(P(&(*list)[len(*list)-1]))(text)
	}
}

func (b *boundaryFlags) list() []cli.Flag {
	p := &b.policy
	return []cli.Flag{
		flag("mode", "`MODE` is read-only, workspace-write (default) or danger-full-access", parsed(&p.Mode)),
		flag("workspace", "the `DIR` that the run may change, and starts in unless it is there already (default: the current one)", plain(&b.spec.Workspace)),
		flag("policy", "add the rules of a TOML `FILE`", b.addFile),
		flag("env", "pass on or set a variable, secret or not: `NAME[=VALUE]`", b.addVariable),
		flag("user", "as root, run as `USER[:GROUP]`", plain(&b.spec.User)),
		flag("guard", "`GUARD` is auto (default), bpf or broker", plain(&b.spec.Guard)),
		flag("audit", "append events to `FILE` (default: ~/.local/state/enforce/audit.jsonl)", plain(&b.spec.Audit)),

		flag("read-scope", "`SCOPE` is all (default) or system: only system folders, the workspace and --read", parsed(&p.Files.ReadScope)),
		flag("read", "allow reading a `PATH` or glob", appended(&p.Files.Read)),
		flag("write", "allow changing a `PATH` or glob", appended(&p.Files.Write)),
		flag("protect", "never change a `PATH` or glob", appended(&p.Files.Protect)),
		flag("deny", "neither read nor change a `PATH` or glob", appended(&p.Files.Deny)),
		flag("git", "`LEVEL` is read (default), commit or write", parsed(&p.Files.Git)),

		flag("net", "allow a `TARGET`: localhost:PORT, ADDRESS[/BITS][:PORT] or '*'", appended(&p.Network.Allow)),
		flag("unix", "allow the unix socket at `PATH`", appended(&p.Network.Unix)),

		flag("cpu", "processor `TIME` of all processes, such as 2s", parsed(&p.Limits.CPU)),
		flag("wall", "elapsed `TIME`, such as 10m", parsed(&p.Limits.Wall)),
		flag("memory", "`SIZE` of memory in use, such as 256M", parsed(&p.Limits.Memory)),
		flag("pids", "`NUMBER` of processes and threads", parsed(&p.Limits.Pids)),
		flag("output", "`SIZE` of both output streams together, which become pipes", parsed(&p.Limits.Output)),
	}
}

func (b *boundaryFlags) addFile(name string) error { // until load, Private lists the files to read
	b.spec.Private = append(b.spec.Private, name)
	return nil
}

func (b *boundaryFlags) addVariable(setting string) error {
	var env policy.Env
	if name, value, ok := strings.Cut(setting, "="); ok {
		env.Set = map[string]string{name: value}
	} else {
		env.Pass = []string{name}
	}
	b.policy = b.policy.Merge(policy.Policy{Env: env})
	return nil
}

// load returns the Spec, with the flags laid over the policy files. Its Private lists those files.
func (b *boundaryFlags) load() (sandbox.Spec, error) {
	spec := b.spec
	fromFiles, found, err := sandbox.LoadPolicy(spec.Private...)
	if err == nil {
		spec.Policy, spec.Private = fromFiles.Merge(b.policy), found
	}
	return spec, err
}
