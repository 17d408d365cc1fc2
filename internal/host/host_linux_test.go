package host

import (
	"os"
	"strings"
	"testing"

	"enforce/policy"
)

type foreign struct{}

func (foreign) Origin(string) policy.Origin     { return policy.Foreign }
func (foreign) Packed(string, policy.Kind) bool { return false }

// machine is built by hand, since Inspect also looks at the real account's home.
func machine(root string, entries ...string) *Host {
	h := &Host{Env: ParseEnvironment(append(entries, "HOME="+root+"/home")), Places: Places{Config: root + "/home/.config/enforce"}}
	h.Host = policy.Host{
		Workspace: root + "/ws", Home: root + "/home", Temp: root + "/temp", Cache: root + "/caches/ws",
		Links: NewLinks(), Getenv: func(name string) string { return h.Env[name] },
	}
	return h
}

func commandEnvironment(t *testing.T, h *Host, source string) Environment {
	t.Helper()
	p, err := policy.Parse("p.toml", []byte(source))
	must(t, err)
	rules, err := policy.Compile(p, h.Host)
	must(t, err)
	must(t, h.MakeFolders())
	env := h.CommandEnvironment(rules, foreign{})
	must(t, h.RemoveTemp())
	return env
}

func TestCommandEnvironment(t *testing.T) {
	for name, c := range map[string]struct{ source, files, parent, want string }{ // in want, NAME= means unset
		"caches": {"", "", "GOCACHE=@/home/c NPM_CONFIG_CACHE=@/home/n UV_CACHE_DIR=@/ws/uv",
			"TMPDIR=@/temp GOCACHE=@/caches/ws/go-build npm_config_cache=@/caches/ws/npm NPM_CONFIG_CACHE= " +
				"PIP_CACHE_DIR=@/caches/ws/pip CARGO_HOME=@/caches/ws/cargo UV_CACHE_DIR=@/ws/uv GOPROXY="},
		"secrets":      {"env.pass = ['GH_TOKEN']", "", "GH_TOKEN=1 API_KEY=2 HTTP_PROXY=3 A=b=c", "GH_TOKEN=1 API_KEY= HTTP_PROXY= A=b=c"},
		"set wins":     {"env.set = {GOCACHE = '/mine'}", "", "", "GOCACHE=/mine"},
		"inherit none": {"env.inherit = 'none'", "", "A=1", "A= HOME= npm_config_audit= TMPDIR=@/temp"},
		"offline":      {"", "", "npm_config_fetch_retries=3", "npm_config_audit=false npm_config_fetch_retries=3"},
		"online":       {"network.allow = ['*']", "", "", "npm_config_audit="},
		"Go modules":   {"", "home/go/pkg/mod/cache/download/", "GOPROXY=off", "GOPROXY=file://@/home/go/pkg/mod/cache/download,off"},
		"settings":     {"", "home/.npmrc= home/.gitconfig=", "", "npm_config_userconfig=/dev/null GIT_CONFIG_GLOBAL="},
		"system scope": {"files.read_scope = 'system'", "home/.gitconfig=", "", "npm_config_userconfig= GIT_CONFIG_GLOBAL=/dev/null"},
	} {
		root := tree(t, strings.Fields(c.files)...)
		words := func(s string) []string { return strings.Fields(strings.ReplaceAll(s, "@", root)) }
		env := commandEnvironment(t, machine(root, words(c.parent)...), c.source)
		for variable, want := range ParseEnvironment(words(c.want)) {
			equal(t, name+": "+variable, env[variable], want)
		}
	}
}

func TestCratesAreSharedOnlyOffline(t *testing.T) {
	root := tree(t, "home/.cargo/registry/cache/", "home/.cargo/config.toml=", "home/.cargo/credentials.toml=")
	linked := func(online bool) (names []string) {
		h := machine(root)
		cargo := commandEnvironment(t, h, "")["CARGO_HOME"]
		h.ShareCrates(online)
		for _, name := range []string{"config.toml", "credentials.toml", "registry/cache"} {
			if target, _ := os.Readlink(cargo + "/" + name); target == root+"/home/.cargo/"+name {
				names = append(names, name)
			}
		}
		return names
	}
	equal(t, "offline", linked(false), []string{"config.toml", "registry/cache"})
	equal(t, "online", linked(true), []string{"config.toml"})
}

func TestFindPlaces(t *testing.T) {
	places, err := FindPlaces(Environment{"HOME": "/h/", "XDG_STATE_HOME": "/state", "XDG_CONFIG_HOME": "relative"})
	must(t, err)
	equal(t, "places", []string{places.UserPolicy(), places.AuditLog(), places.Caches},
		[]string{"/h/.config/enforce/policy.toml", "/state/enforce/audit.jsonl", "/h/.cache/enforce"})
}

func TestEachWorkspaceHasItsOwnCache(t *testing.T) {
	root := tree(t, "a/app/", "b/app/", "link->a/app", "file=")
	cache := func(workspace string) string {
		h, err := Inspect(Environment{"HOME": root + "/home"}, root+"/"+workspace, "")
		if err != nil {
			return err.Error()
		}
		return h.Cache
	}
	equal(t, "under the home", strings.HasPrefix(cache("a/app"), root+"/home/.cache/enforce/app-"), true)
	equal(t, "through a symlink", cache("link"), cache("a/app"))
	equal(t, "shared with a namesake", cache("a/app") == cache("b/app"), false)
	equal(t, "a file is refused with a fix", strings.Contains(cache("file"), "--workspace"), true)
}

func TestRemoveTempWithoutPermissions(t *testing.T) {
	root := tree(t, "temp/locked/file=", "temp/link->../kept", "kept/file=")
	must(t, os.Chmod(root+"/temp/locked", 0))
	must(t, machine(root).RemoveTemp())
	equal(t, "what is left", []bool{exists(root + "/temp"), exists(root + "/kept/file")}, []bool{false, true})
}
