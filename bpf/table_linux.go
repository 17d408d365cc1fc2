package bpf

import (
	"encoding/binary"
	"net/netip"
	"path"
	"strings"

	"enforce/policy"
)

const chunkSize = int(hooksLimitLIMIT_CHUNK)

// marking is what an effect puts on a rule's own path, and on the folders above it.
type marking struct{ beneath, at, above hooksMark }

var markings = [...]marking{
	policy.Readable:        {beneath: hooksMarkMARK_READABLE},
	policy.Writable:        {hooksMarkMARK_WRITABLE, hooksMarkMARK_GRANT, hooksMarkMARK_ABOVE_GRANT},
	policy.ReadableDevice:  {beneath: hooksMarkMARK_READABLE_DEVICE},
	policy.WritableDevice:  {beneath: hooksMarkMARK_WRITABLE_DEVICE},
	policy.Reachable:       {beneath: hooksMarkMARK_SOCKET},
	policy.Unreachable:     {beneath: hooksMarkMARK_CONTROL_SOCKET},
	policy.Hidden:          {hooksMarkMARK_HIDDEN, hooksMarkMARK_GUARD, hooksMarkMARK_ABOVE_GUARD},
	policy.Protected:       {hooksMarkMARK_PROTECTED, hooksMarkMARK_GUARD, hooksMarkMARK_ABOVE_GUARD},
	policy.Reserved:        {hooksMarkMARK_RESERVED, hooksMarkMARK_GUARD, hooksMarkMARK_ABOVE_GUARD},
	policy.GitFolder:       {hooksMarkMARK_GIT, hooksMarkMARK_GUARD, hooksMarkMARK_ABOVE_GUARD},
	policy.OwnFolder:       {beneath: hooksMarkMARK_OWN_FOLDER},
	policy.KernelMade:      {beneath: hooksMarkMARK_KERNEL},
	policy.Devices:         {beneath: hooksMarkMARK_DEVICES},
	policy.NotDevices:      {beneath: hooksMarkMARK_NOT_DEVICES},
	policy.SensitiveDevice: {beneath: hooksMarkMARK_SENSITIVE_DEVICE},
	policy.PlainDevice:     {at: hooksMarkMARK_PLAIN_DEVICE},
	policy.Pinned:          {at: hooksMarkMARK_PINNED, above: hooksMarkMARK_ABOVE_PINNED},
	policy.Shared:          {at: hooksMarkMARK_SHARED},
	policy.Login:           {at: hooksMarkMARK_LOGIN},
	policy.Settings:        {at: hooksMarkMARK_SETTINGS},
	policy.Public:          {},
}

// table is a run's rules as the hooks read them.
type table struct {
	rules hooksRules
	edges []hooksEdge
	nodes []*hooksNode // where each edge leads
	index map[hooksEdge]*hooksNode
	named int
}

// newTable leaves out what it cannot express, so share must be at least ShareOf(rules).
func newTable(id uint32, rules *policy.Rules, share Share) *table {
	t := &table{index: make(map[hooksEdge]*hooksNode, 512)}
	t.rules = hooksRules{
		Table: id, FullAccess: rules.Policy().Mode == policy.FullAccess, BrokeredChanges: share >= Changes,
		AnyInterface: rules.Unrestricted(),
	}
	for line := range rules.Lines() {
		switch {
		case line.Shape == policy.Named && line.Path == "":
			t.addName(line)
		case expressible(line) && (line.Shape != policy.Named || t.named < maxNamed):
			t.addPath(line)
		case line.Effect == policy.Readable || line.Effect == policy.Writable:
			// The broker can judge an execve but not perform it, so the hooks must not be the stricter.
			for strings.Count(line.Path, "/") > maxDepth {
				line.Path = path.Dir(line.Path)
			}
			t.addPath(policy.Line{Effect: policy.Readable, Path: line.Path})
		}
	}
	if share < Everything {
		t.addRanges(rules.Ranges())
	}
	return t
}

// child returns the node for a name, and makes it if need be.
func (t *table) child(from uint32, name string) *hooksNode {
	for {
		edge := hooksEdge{Table: t.rules.Table, From: from}
		copy(edge.Chunk[:], name)
		node := t.index[edge]
		if node == nil {
			node = &hooksNode{Id: uint32(hooksListLIST_FIRST_NODE) + uint32(len(t.nodes))}
			t.index[edge], t.edges, t.nodes = node, append(t.edges, edge), append(t.nodes, node)
		}
		if len(name) < chunkSize {
			return node
		}
		from, name = node.Id, name[chunkSize:]
	}
}

func (t *table) addPath(line policy.Line) {
	marks, anchor, prefix := markings[line.Effect], line.Path, ""
	if line.Shape == policy.Prefix {
		anchor, prefix = path.Split(anchor)
	}
	node := &t.rules.Root
	for name := range strings.SplitSeq(anchor, "/") {
		if name != "" {
			node.Marks |= uint32(marks.above)
			node = t.child(node.Id, name)
		}
	}
	node.Marks |= uint32(marks.at)
	switch line.Shape {
	case policy.Prefix:
		length := uint32(len(prefix))
		if node.LongestPrefix = max(node.LongestPrefix, length); node.ShortestPrefix == 0 || length < node.ShortestPrefix {
			node.ShortestPrefix = length
		}
		t.child(node.Id|uint32(hooksListLIST_PREFIXES), prefix).Marks |= uint32(marks.beneath)
	case policy.Named:
		bit := uint64(1) << t.named
		t.named++
		node.Names |= bit
		t.name(line).Names |= bit
		*map[policy.Effect]*uint64{
			policy.Hidden: &t.rules.HiddenNames, policy.Protected: &t.rules.ProtectedNames,
			policy.Reserved: &t.rules.ReservedNames, policy.GitFolder: &t.rules.GitNames,
		}[line.Effect] |= bit
	default:
		node.Marks |= uint32(marks.beneath)
	}
}

func (t *table) name(line policy.Line) *hooksNode {
	list, lengths := hooksListLIST_NAMES, &t.rules.NameLengths
	if line.AnyCase {
		list, lengths = hooksListLIST_FOLDED_NAMES, &t.rules.FoldedLengths
	}
	if line.Effect == policy.Login {
		lengths = &t.rules.LoginLengths
	}
	*lengths |= 1 << (len(line.Name) % 64)
	return t.child(uint32(list), line.Name)
}

func (t *table) addName(line policy.Line) {
	if line.Effect != policy.Public {
		t.name(line).Marks |= uint32(markings[line.Effect].at)
	} else if node := t.child(uint32(hooksListLIST_PUBLIC), line.Name); line.Name == "task" {
		node.Marks |= uint32(hooksMarkMARK_THREADS)
	}
}

func (t *table) addRanges(ranges []policy.Range) {
	allOnes := netip.MustParseAddr("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")
	for i, r := range ranges {
		address := r.Network.Addr()
		mask := netip.PrefixFrom(allOnes, r.Network.Bits()+128-address.BitLen()).Masked().Addr()
		e := &t.rules.Endpoints[i]
		e.Network, e.Mask, e.Port, e.Ipv4, e.Allowed = words(address), words(mask), r.Port, address.Is4(), r.Allowed
	}
	t.rules.EndpointCount = uint32(len(ranges))
}

// words keeps an address in network order.
func words(address netip.Addr) (w [4]uint32) {
	bytes := address.As16()
	for i := range w {
		w[i] = binary.NativeEndian.Uint32(bytes[4*i:])
	}
	return w
}
