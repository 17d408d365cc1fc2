package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const netFlag = "--net"

// Endpoint is a network rule: "*", "localhost", a name, an address or a CIDR
// range, each with an optional ":port". An IPv6 address with a port goes in brackets.
type Endpoint string

// Everywhere is the rule for the whole network.
const Everywhere Endpoint = "*"

// endpoint is a parsed Endpoint. One with a name has no range.
type endpoint struct {
	written Endpoint
	name    string
	network netip.Prefix
	port    uint16
}

// UnmarshalText refuses a malformed rule.
func (e *Endpoint) UnmarshalText(text []byte) error {
	*e = Endpoint(strings.ToLower(strings.TrimSpace(string(text))))
	_, err := e.parse()
	return err
}

// Named reports whether holding the rule takes knowledge of DNS names.
func (e Endpoint) Named() bool {
	parsed, _ := e.parse()
	return parsed.name != "" && parsed.name != "*" && parsed.name != "localhost"
}

func (e Endpoint) parse() (endpoint, error) {
	malformed := fmt.Errorf("%q is not a network rule; write it like localhost:5432, 192.0.2.0/24:22, [::1]:80 or *", e)
	parsed, host := endpoint{written: e}, string(e)
	if colon := strings.LastIndexByte(host, ':'); strings.Count(host, ":") == 1 || strings.Contains(host, "]:") {
		port, err := strconv.ParseUint(host[colon+1:], 10, 16)
		if err != nil || port == 0 {
			return endpoint{}, malformed
		}
		parsed.port, host = uint16(port), host[:colon]
	}
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	if address, err := netip.ParseAddr(host); err == nil {
		parsed.network = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
		return parsed, nil
	}
	if network, err := netip.ParsePrefix(host); err == nil {
		parsed.network = network
		return parsed, nil
	}
	labels := strings.TrimPrefix(host, "*.")
	numeric, foreign := strings.Trim(labels, "0123456789.") == "", strings.Trim(labels, "abcdefghijklmnopqrstuvwxyz0123456789._-") != ""
	if host != "*" && (numeric || foreign || strings.Contains("."+labels, "..")) {
		return endpoint{}, malformed
	}
	parsed.name = host
	return parsed, nil
}

func (e endpoint) covers(target netip.AddrPort) bool {
	address := target.Addr()
	return (e.port == 0 || e.port == target.Port()) &&
		(e.name == "*" || e.name == "localhost" && address.IsLoopback() || e.network.Contains(address))
}

func (r *Rules) addNetworkRules() (err error) {
	parseAll := func(rules []Endpoint) (parsed []endpoint, err error) {
		parsed = make([]endpoint, len(rules))
		for i := 0; i < len(rules) && err == nil; i++ {
			parsed[i], err = rules[i].parse()
		}
		return parsed, err
	}
	allowed := r.policy.Network.Allow
	if r.policy.Mode == FullAccess {
		allowed = slices.Concat(allowed, []Endpoint{Everywhere})
	}
	if r.allowed, err = parseAll(allowed); err != nil {
		return err
	}
	r.refused, err = parseAll(r.policy.Network.Deny)
	return err
}

// Offline reports whether a run can reach no network address but its own.
func (p Policy) Offline() bool { return len(p.Network.Allow) == 0 && p.Mode != FullAccess }

// BeyondLoopback reports whether any rule reaches beyond loopback.
func (r *Rules) BeyondLoopback() bool {
	return slices.ContainsFunc(r.allowed, func(e endpoint) bool {
		return e.name != "localhost" && !e.network.Addr().IsLoopback()
	})
}

// Unrestricted reports whether a rule allows every address and port.
func (r *Rules) Unrestricted() bool {
	return slices.ContainsFunc(r.allowed, func(e endpoint) bool { return e.name == "*" && e.port == 0 })
}

func (r *Rules) decideSocket(q Request) Decision {
	address := q.Address.Addr().Unmap().WithZone("")
	switch {
	case q.Op == Listen && address.IsLoopback():
		return allow("loopback")
	case q.Op == Listen:
		return deny("network: servers listen on loopback only", "listen on 127.0.0.1")
	case q.Own:
		return allow("the run's own socket")
	case strings.HasPrefix(q.Path, "@"):
		return deny("network: an abstract socket outside the run", "start that service inside the run")
	case q.Path != "":
		if closing := cmp.Or(r.hidden.match(q.Path), r.control.match(q.Path)); closing != nil {
			return closing.decision
		}
		if grant := r.sockets.match(q.Path); grant != nil {
			return grant.decision
		}
		return deny("network: a socket outside the run", "").withFlag("--unix")
	case !address.IsValid():
		return deny("network: only TCP, UDP and unix sockets", "use one of those, or do this step outside the run")
	}
	covers := func(e endpoint) bool { return e.covers(netip.AddrPortFrom(address, q.Address.Port())) }
	if i := slices.IndexFunc(r.refused, covers); i >= 0 {
		return deny("network deny: "+string(r.refused[i].written), "do without it, or remove the deny rule")
	}
	if i := slices.IndexFunc(r.allowed, covers); i >= 0 {
		return allow("network allow: " + string(r.allowed[i].written))
	}
	switch {
	case q.Address.Port() == 53:
		return deny("network: no name lookups", "fetch what you need before the run, or open the network with --net '*'")
	case address.IsLoopback():
		return deny("network: a local port that is not the run's own", "").withFlag(netFlag)
	}
	return deny("network: off", "").withFlag(netFlag)
}
