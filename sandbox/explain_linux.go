package sandbox

import (
	"fmt"
	"net/netip"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"enforce/internal/control"
	"enforce/internal/origin"
	"enforce/policy"
)

// Rules returns the Spec's policy, bound to this machine as a run would have it.
func Rules(spec Spec) (*policy.Rules, error) {
	b, err := preview(spec)
	if err != nil {
		return nil, err
	}
	return b.rules, nil
}

func preview(spec Spec) (*boundary, error) {
	b, err := survey(spec, "XXXXXXXXXX")
	if err != nil {
		return nil, err
	}
	// Inside a run the service is out of reach, and the answer is still worth having.
	if service, err := control.Connect(control.Socket(b.Socket)); err == nil {
		b.obey(service.Hello)
		service.Close()
	}
	return b, b.compile()
}

// Explain says whether a new run of the Spec could do op to target, and returns
// the target as it was judged. A target is a path, ADDRESS:PORT, or a pid to signal.
func Explain(spec Spec, op policy.Op, target string) (policy.Decision, string, error) {
	b, err := preview(spec)
	if err == nil && op == policy.Connect {
		err = checkHeld(spec.Guard, b.policy)
	}
	if err != nil {
		return policy.Decision{}, "", err
	}
	request := policy.Request{Op: op}
	switch {
	case op == policy.Signal || op == policy.Syscall:
	case op == policy.Listen || op == policy.Connect && !strings.Contains(target, "/"):
		request.Address, err = parseAddress(op, target)
	default:
		return b.explainPath(op, target)
	}
	d := b.rules.Decide(request, b.origins)
	if d.Flag != "" && policy.Endpoint(target).Named() {
		d.Flag, d.Advice = "", "allow its address with --net ADDRESS:PORT, or every host with --net '*'"
	}
	return d, target, err
}

func parseAddress(op policy.Op, target string) (netip.AddrPort, error) {
	name, port, _ := strings.Cut(target, ":")
	address, err := netip.ParseAddrPort(target)
	if name == "localhost" || name == "" {
		address, err = netip.ParseAddrPort("127.0.0.1:" + port)
	}
	if number, bad := strconv.ParseUint(port, 10, 16); err != nil && bad == nil && op == policy.Connect {
		// No rule goes by name, so a host fares like any address that no rule lists.
		return netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(number)), nil
	}
	if err != nil {
		return address, fmt.Errorf("%q is not an address with a port; write it like localhost:8080, [::1]:80 or ./app.sock", target)
	}
	if op == policy.Listen && address.Addr().IsUnspecified() { // a run's wildcard is narrowed
		address = netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), address.Port())
	}
	return address, nil
}

func (b *boundary) explainPath(op policy.Op, written string) (policy.Decision, string, error) {
	name, err := b.Absolute(written)
	if err != nil {
		return policy.Decision{}, "", err
	}
	last := ""
	if cut := strings.LastIndexByte(strings.TrimRight(name, "/"), '/'); op == policy.Delete || op == policy.Rename || op == policy.Link {
		name, last = name[:cut+1], name[cut+1:] // these act on a symlink itself
	}
	target, via := b.Links.Resolve(name)
	request := policy.Request{Op: op, Path: path.Join(target, last)}
	facts := foresight{b.origins, request.Path}
	for _, link := range via {
		if d := b.rules.Through(link, op, facts); !d.Allowed {
			return d, link, nil
		}
		if path.Dir(link) == ownProcess()+"/fd" && (op == policy.Read || op == policy.Write) {
			return policy.Decision{Allowed: true, Rule: "a descriptor that the run holds"}, written, nil
		}
	}
	if stat, err := origin.Stat(unix.AT_FDCWD, request.Path); err == nil {
		request.Kind = origin.KindOf(uint32(stat.Mode))
	} else if strings.HasSuffix(written, "/") {
		request.Kind = policy.Folder
	}
	return b.rules.Decide(request, facts), request.Path, nil
}

// foresight answers as a run would find things: this process stands for its own,
// and it has made the missing folders above its target.
type foresight struct {
	policy.Facts
	target string
}

func (f foresight) Origin(name string) policy.Origin {
	found := f.Facts.Origin(name)
	if name == ownProcess() || found == policy.Absent && policy.Within(path.Dir(f.target), name) {
		return policy.FromRun
	}
	return found
}

func ownProcess() string { return "/proc/" + strconv.Itoa(os.Getpid()) }
