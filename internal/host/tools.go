package host

import (
	"cmp"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"enforce/policy"
)

// cacheVariables move each tool's cache into the workspace's own, so that a run cannot poison the owner's.
var cacheVariables = map[string]string{
	"XDG_CACHE_HOME":   ".",
	"GOCACHE":          "go-build",
	"GOPATH":           "go",
	"GOMODCACHE":       "go/pkg/mod",
	"npm_config_cache": "npm",
	"PIP_CACHE_DIR":    "pip",
	"UV_CACHE_DIR":     "uv",
	"CARGO_HOME":       "cargo",
}

// offlineSettings turn off what tools fetch in passing, and their long retries.
var offlineSettings = Environment{
	"npm_config_update_notifier":    "false",
	"npm_config_audit":              "false",
	"npm_config_fetch_retries":      "0",
	"PIP_DISABLE_PIP_VERSION_CHECK": "1",
	"CARGO_NET_OFFLINE":             "true",
}

// CommandEnvironment returns the command's variables: those that the policy
// lets through, and those that make common tools work inside the boundary.
func (h *Host) CommandEnvironment(rules *policy.Rules, facts policy.Facts) Environment {
	p := rules.Policy()
	env := Environment(p.Env.Inherited(h.Env))
	closed := func(file string) bool {
		target, _ := h.Links.Resolve(file)
		return !rules.Decide(policy.Request{Op: policy.Read, Path: target}, facts).Allowed && exists(target)
	}
	if h.Account.Switched {
		for name, value := range map[string]string{"HOME": h.Account.Home, "USER": h.Account.Name, "LOGNAME": h.Account.Name} {
			if _, inherited := env[name]; inherited && value != "" {
				env[name] = value
			}
		}
	}
	if h.Temp != "" {
		env["TMPDIR"], env["TMUX_TMPDIR"] = h.Temp, h.Temp
		h.moveCaches(env)
	}
	if p.Offline() && p.Env.Inherit == policy.InheritAll {
		for name, value := range offlineSettings {
			env[name] = cmp.Or(env[name], value)
		}
	}
	if p.Env.Inherit == policy.InheritAll { // or each tool of a Go build is refused its counter file
		env["TEST_TELEMETRY_DIR"] = cmp.Or(env["TEST_TELEMETRY_DIR"], os.DevNull)
	}
	if p.Env.Inherit == policy.InheritAll && h.Account.UID == 0 { // without capabilities, root cannot give files away
		env["TAR_OPTIONS"] = strings.TrimSpace(env["TAR_OPTIONS"] + " --no-same-owner")
	}
	// These tools would trip over settings that they can see but not read.
	if closed(h.Home + "/.npmrc") {
		env["npm_config_userconfig"] = os.DevNull
	}
	if p.Files.ReadScope == policy.ReadSystem && (closed(h.Home+"/.gitconfig") || closed(h.Home+"/.config/git/config")) {
		env["GIT_CONFIG_GLOBAL"] = os.DevNull
	}
	if p.Files.Git == policy.GitCommit { // repacking rewrites the owner's objects, and tracking a branch the config
		env["GIT_CONFIG_PARAMETERS"] = strings.TrimSpace(env["GIT_CONFIG_PARAMETERS"] +
			" 'maintenance.auto=false' 'gc.auto=0' 'branch.autoSetupMerge=false'")
	}
	maps.Copy(env, p.Env.Named(h.Env))
	return env
}

func (h *Host) moveCaches(env Environment) {
	if !h.Account.Switched {
		h.shareGoModules(env)
	}
	delete(env, "NPM_CONFIG_CACHE")
	for name, folder := range cacheVariables {
		if !policy.Within(env[name], h.Workspace) || policy.Within(h.Home, h.Workspace) {
			env[name] = filepath.Join(h.Cache, folder)
		}
	}
}

// shareGoModules offers the owner's downloaded modules as a read-only proxy, so builds need no network.
func (h *Host) shareGoModules(env Environment) {
	saved := ParseEnvironment(strings.Split(smallFile(filepath.Dir(h.Places.Config)+"/go/env"), "\n"))
	gopath, _, _ := strings.Cut(cmp.Or(h.Env["GOPATH"], saved["GOPATH"], h.Home+"/go"), ":")
	downloads := cmp.Or(h.Env["GOMODCACHE"], saved["GOMODCACHE"], gopath+"/pkg/mod") + "/cache/download"
	if exists(downloads) {
		local := url.URL{Scheme: "file", Path: downloads}
		env["GOPROXY"] = local.String() + "," + cmp.Or(env["GOPROXY"], saved["GOPROXY"], "https://proxy.golang.org,direct")
	}
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}
