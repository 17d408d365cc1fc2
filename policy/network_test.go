package policy_test

import (
	"net/netip"
	"strings"
	"testing"

	. "enforce/policy"
)

func socket(op Op, target string) Request {
	if address, err := netip.ParseAddrPort(target); err == nil {
		return Request{Op: op, Address: address}
	}
	return Request{Op: op, Path: target}
}

func TestConnect(t *testing.T) {
	for _, c := range []struct {
		source, allowed, denied string
		online                  bool
	}{
		{"", "", "192.0.2.1:443 127.0.0.1:80 [::1]:80 127.0.0.53:53 /run/a.sock /ws/a.sock @abstract", false},
		{"network.allow = ['localhost:5432']", "127.0.0.1:5432 [::1]:5432", "127.0.0.1:5433 192.0.2.1:5432", false},
		{"network.allow = ['[::1]:80']", "[::1]:80", "[::1]:81 127.0.0.1:80", false},
		{"network.allow = ['192.0.2.0/24:22']", "192.0.2.9:22 [::ffff:192.0.2.9]:22", "192.0.2.9:23 198.51.100.1:22", true},
		{"network.allow = ['2001:db8::/32']", "[2001:db8::1]:1 [2001:db8::1%eth0]:1", "[::1]:1", true},
		{"network.allow = ['*:443']", "192.0.2.1:443", "192.0.2.1:80", true},
		{"network.allow = ['api.example.com']", "", "192.0.2.1:443", true},
		{"network = {allow = ['*', '192.0.2.1'], deny = ['192.0.2.0/24']}", "198.51.100.1:80", "192.0.2.1:80 [::ffff:192.0.2.1]:80 /run/a.sock", true},
		{fullAccess + "network.deny = ['192.0.2.1']", "192.0.2.2:80 127.0.0.1:80", "192.0.2.1:80", true},
		{"network.unix = ['/run/*.sock', '~/.gnupg/S']", "/run/a.sock", "/run/b /home/me/.gnupg/S", false},
	} {
		rules := compile(t, c.source)
		for want, targets := range map[bool]string{true: c.allowed, false: c.denied} {
			for target := range strings.FieldsSeq(targets) {
				equal(t, c.source+": "+target, rules.Decide(socket(Connect, target), nil).Allowed, want)
			}
		}
		equal(t, c.source+": online", rules.BeyondLoopback(), c.online)
	}
}

func TestOwnSockets(t *testing.T) {
	rules := compile(t, "")
	for target, want := range map[string]bool{"127.0.0.1:80": true, "[::1]:80": true, "192.0.2.1:80": false} {
		equal(t, "listen on "+target, rules.Decide(socket(Listen, target), nil).Allowed, want)
	}
	for _, target := range []string{"127.0.0.1:80", "/ws/a.sock", "@abstract"} {
		q := socket(Connect, target)
		q.Own = true
		equal(t, "own "+target, rules.Decide(q, nil).Allowed, true)
	}
}

func TestNetworkHints(t *testing.T) {
	for target, want := range map[string]string{
		"192.0.2.1:443": "allow it with --net 192.0.2.1:443",
		"[::1]:80":      "allow it with --net '[::1]:80'",
		"/run/a.sock":   "allow it with --unix /run/a.sock",
	} {
		equal(t, target, compile(t, "").Decide(socket(Connect, target), nil).Hint(target), want)
	}
}

func TestEndpoints(t *testing.T) {
	for _, written := range []string{"", "a:0", "a:65536", "a:http", "https://a.test", "a.test/x", "192.0.2.256", "192.0.2.0/33", "a.*.test", ":80"} {
		wantError(t, new(Endpoint).UnmarshalText([]byte(written)), "not a network rule")
	}
	for e, want := range map[Endpoint]bool{"a.test": true, "*.a.test:443": true, "*": false, "localhost:1": false, "::1": false} {
		equal(t, string(e)+" is named", e.Named(), want)
	}
}
