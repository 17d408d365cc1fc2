package policy_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	. "enforce/policy"
)

const example = `mode = "workspace-write"            # read-only | workspace-write | danger-full-access

[files]
read_scope = "all"
read    = ["/opt/data"]
write   = ["~/notes"]
protect = ["**/*.lock"]
deny    = ["**/.env"]
git     = "read"

[network]
allow    = ["api.example.com", "*.npmjs.org:443", "localhost:5432", "192.0.2.0/24:22"]
deny     = ["gist.example.com"]
unix     = ["/run/user/1000/ssh-agent.sock"]
hosts    = { "api.test" = "127.0.0.1" }
resolver = "127.0.0.53:53"
ca_file  = "~/corporate-ca.pem"

[[network.http]]
host    = "artifacts.example.com"
methods = ["GET", "HEAD"]
paths   = ["/npm/**"]
headers = { Authorization = "Bearer {secret:registry}" }

[env]
inherit = "all"
exclude = ["AWS_*"]

[limits]
cpu = "2s"

[approvals]
policy = "on-request"
`

func examplePolicy() Policy {
	return Policy{
		Mode: WorkspaceWrite,
		Files: Files{
			ReadScope: ReadAll, Read: []Pattern{"/opt/data"}, Write: []Pattern{"~/notes"},
			Protect: []Pattern{"**/*.lock"}, Deny: []Pattern{"**/.env"}, Git: GitRead,
		},
		Network: Network{
			Allow: []Endpoint{"api.example.com", "*.npmjs.org:443", "localhost:5432", "192.0.2.0/24:22"},
			Deny:  []Endpoint{"gist.example.com"}, Unix: []Pattern{"/run/user/1000/ssh-agent.sock"},
			Hosts: map[string]string{"api.test": "127.0.0.1"}, Resolver: "127.0.0.53:53", CAFile: "~/corporate-ca.pem",
			HTTP: []HTTPRule{{
				Host: "artifacts.example.com", Methods: []string{"GET", "HEAD"}, Paths: []string{"/npm/**"},
				Headers: map[string]string{"Authorization": "Bearer {secret:registry}"},
			}},
		},
		Env:       Env{Inherit: InheritAll, Exclude: []NamePattern{"AWS_*"}},
		Limits:    Limits{CPU: Duration(2 * time.Second)},
		Approvals: Approvals{Policy: "on-request"},
	}
}

// fullPolicy sets every key.
func fullPolicy() Policy {
	p := examplePolicy()
	p.Env.IncludeOnly, p.Env.Pass = []NamePattern{"LC_*"}, []string{"GH_TOKEN"}
	p.Env.Set, p.Env.IgnoreDefaultExcludes = map[string]string{"NOTE": "it's \"é\"\n"}, new(false)
	p.Limits = Limits{CPU: Duration(1500 * time.Microsecond), Wall: Duration(time.Hour), Memory: 1536 << 20, Pids: 64, Output: 1000, Disk: 1 << 40}
	p.Approvals.Reviewer = "./review"
	return p
}

func parse(t *testing.T, source string) Policy {
	t.Helper()
	p, err := Parse("p.toml", []byte(source))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func TestParse(t *testing.T) {
	for name, source := range map[string]string{
		"plain":        example,
		"BOM":          "\ufeff" + example,
		"CRLF":         strings.ReplaceAll(example, "\n", "\r\n"),
		"case of keys": strings.NewReplacer("mode =", "Mode =", "[files]", "[FILES]").Replace(example),
	} {
		equal(t, name, parse(t, source), examplePolicy())
	}
	equal(t, "empty", parse(t, "# nothing\n"), Policy{})
}

func TestChoicesIgnoreLetterCase(t *testing.T) {
	p := compile(t, "mode = 'Read-Only'\nfiles = {read_scope = 'SYSTEM', git = 'Commit'}\nenv.inherit = 'Core'").Policy()
	equal(t, "choices", []any{p.Mode, p.Files.ReadScope, p.Files.Git, p.Env.Inherit}, []any{ReadOnly, ReadSystem, GitCommit, InheritCore})
}

func TestParseLowersCase(t *testing.T) {
	p := parse(t, "mode = 'Read-Only'\nnetwork.allow = ['API.Example.com']\napprovals.policy = 'Never'")
	equal(t, "values", []any{p.Mode, p.Network.Allow[0], p.Approvals.Policy}, []any{ReadOnly, Endpoint("api.example.com"), AskNever})
}

func TestBareNumbersForLimits(t *testing.T) {
	got := parse(t, "[limits]\ncpu = 2\nwall = 1.5\nmemory = 1_048_576\npids = 64\noutput = '10'").Limits
	want := Limits{CPU: Duration(2 * time.Second), Wall: Duration(1500 * time.Millisecond), Memory: 1 << 20, Pids: 64, Output: 10}
	equal(t, "limits", got, want)
}

func TestParseErrorsNameFileLineAndFix(t *testing.T) {
	for _, c := range []struct{ source, place, fix string }{
		{"\nmdoe = 'read-only'", "p.toml:2: ", `did you mean "mode"`},
		{"[files]\n\nwirte = ['a']", "p.toml:3: ", `did you mean "files.write"`},
		{"\ufeff[files]\r\n\r\nread-scope = 'all'\r\n", "p.toml:3: ", `did you mean "files.read_scope"`},
		{"[files]\nmemory = '1G'", "p.toml:2: ", `did you mean "limits.memory"`},
		{"\n[netwk]\nallow = []", "p.toml:2: ", `did you mean "network"`},
		{"[[network.http]]\nmethod = ['GET']", "p.toml:2: ", `did you mean "network.http.methods"`},
		{"[files]\nwrite = 'notes'", "p.toml:2: ", "files.write takes a list"},
		{"mode = ['read-only']", "p.toml:1: ", "mode takes one value"},
		{"files = 3", "p.toml:1: ", "[files]"},
		{"[env]\nset = ['A=b']", "p.toml:2: ", "env.set takes a table"},
		{"[env]\nignore_default_excludes = 'yes'", "p.toml:2: ", "true or false"},
		{"[limits]\nmemory = 'lots'", "p.toml:2: ", "256M"},
		{"[limits]\ncpu = 'soon'", "p.toml:2: ", "2s"},
		{"[limits]\ncpu = -1", "p.toml:2: ", "above zero"},
		{"[limits]\npids = 0", "p.toml:2: ", "from 1 to"},
		{"\nmode = 'readonly'", "p.toml:2: ", "read-only"},
		{"[files]\nread_scope = ''", "p.toml:2: ", "system"},
		{"[approvals]\npolicy = 'sometimes'", "p.toml:2: ", "on-request"},
		{"[files]\ndeny = [\n'a',\n'b/[c',\n]", "p.toml:4: ", "close each ["},
		{"[files]\ndeny = ['$HOME/x']", "p.toml:2: ", "write ~"},
		{"[files]\ndeny = [1]", "p.toml:2: ", "files.deny"},
		{"[network]\nallow = ['https://example.com']", "p.toml:2: ", "localhost:5432"},
		{"[env]\nexclude = ['A[']", "p.toml:2: ", "close each ["},
		{"mode = 'read-only'\nmode = 'read-only'", "p.toml:2: ", "mode"},
		{"\xff\xfem\x00o\x00", "p.toml:1: ", "save the file as UTF-8"},
		{strings.Repeat("\n", MaxFileSize+1), "p.toml: ", "16M"},
	} {
		t.Run(c.place+c.fix, func(t *testing.T) {
			_, err := Parse("p.toml", []byte(c.source))
			wantError(t, err, c.place, c.fix)
		})
	}
}

func TestTOMLRoundTrip(t *testing.T) {
	for _, want := range []Policy{{}, examplePolicy(), fullPolicy()} {
		data, err := want.TOML()
		if err != nil {
			t.Fatal(err)
		}
		equal(t, string(data), parse(t, string(data)), want)
	}
}

func TestMerge(t *testing.T) {
	equal(t, "over nothing", Policy{}.Merge(fullPolicy()), fullPolicy())
	equal(t, "under nothing", fullPolicy().Merge(Policy{}), fullPolicy())

	const first = "mode = 'read-only'\nfiles = {deny = ['a'], git = 'commit'}\nlimits = {cpu = '1s', pids = 9}\n" +
		"env = {set = {A = '1', B = '1'}, ignore_default_excludes = true}"
	base := parse(t, first)
	got := base.Merge(parse(t, "mode = 'workspace-write'\nfiles.deny = ['b']\nlimits.cpu = '5s'\n"+
		"env = {set = {B = '2'}, ignore_default_excludes = false}"))
	equal(t, "merged", got, parse(t, "mode = 'workspace-write'\nfiles = {deny = ['a', 'b'], git = 'commit'}\n"+
		"limits = {cpu = '5s', pids = 9}\nenv = {set = {A = '1', B = '2'}, ignore_default_excludes = false}"))
	equal(t, "the base afterwards", base, parse(t, first))
}

// In the tables of values, zero stands for a refusal.
func TestSize(t *testing.T) {
	for written, want := range map[string]Size{
		"1": 1, "512K": 512 << 10, "256M": 256 << 20, "256 mb": 256 << 20, "1.5GiB": 1536 << 20, "2T": 2 << 40, "100B": 100,
		"": 0, "0": 0, "-1M": 0, "M": 0, "1,5G": 0, "1X": 0, "1e3": 0, "99999999T": 0,
	} {
		var got Size
		if err := got.UnmarshalText([]byte(written)); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q = %d, %v; want %d", written, got, err, want)
		}
	}
}

func TestDuration(t *testing.T) {
	for written, want := range map[string]time.Duration{
		"500ms": 500 * time.Millisecond, "2": 2 * time.Second, "0.25": 250 * time.Millisecond, "1h 30M": 90 * time.Minute,
		"": 0, "0": 0, "-1s": 0, "1,5s": 0, "soon": 0, "9999999h": 0,
	} {
		var got Duration
		if err := got.UnmarshalText([]byte(written)); got != Duration(want) || (err != nil) != (want == 0) {
			t.Errorf("%q = %v, %v; want %v", written, got, err, want)
		}
	}
}

func TestGivenLimits(t *testing.T) {
	got := Limits{CPU: Duration(2 * time.Second), Memory: 1536 << 20, Output: 1000}.Given()
	equal(t, "given", got, map[Limit]string{CPULimit: "2s", MemoryLimit: "1536M", OutputLimit: "1000"})
}

func TestMasked(t *testing.T) {
	const source = "env.set = {API_KEY = 'k', DB = 'postgres://me:pw@db/x', CI = '1'}\n" +
		"[[network.http]]\nhost = 'a.test'\nheaders = {Authorization = 'Bearer t'}"
	p := parse(t, source)
	masked := p.Masked()
	equal(t, "variables", masked.Env.Set, map[string]string{"API_KEY": "[redacted]", "DB": "[redacted]", "CI": "1"})
	equal(t, "headers", masked.Network.HTTP[0].Headers, map[string]string{"Authorization": "[redacted]"})
	equal(t, "the original afterwards", p, parse(t, source))
}
