package bpf

import (
	"errors"
	"maps"
	"slices"

	"github.com/cilium/ebpf"
)

// Adopt takes charge of the runs that are in the pinned maps, and returns their
// tickets. It clears edges that a crash left without a run.
func (k *Kernel) Adopt() ([]Ticket, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	run := func(ticket Ticket) *held {
		if k.runs[ticket] == nil {
			k.runs[ticket] = &held{}
		}
		return k.runs[ticket]
	}
	tables := map[uint32]*held{}
	var stray []hooksEdge
	err := errors.Join(
		each(k.maps["tallies"], func(ticket Ticket, _ hooksTally) { run(ticket) }),
		each(k.maps["commands"], func(pid uint32, ticket Ticket) {
			if pid != activeLoadKey {
				run(ticket).command = pid
			}
		}),
		each(k.maps["keepsakes"], func(key hooksKeepsakeKey, _ [keepsakeSize]byte) { run(Ticket(key.Run)).keepsakes++ }),
		each(k.maps["runs"], func(ticket Ticket, rules hooksRules) {
			tables[rules.Table] = run(ticket)
			run(ticket).table = rules.Table
		}),
	)
	if err != nil {
		return nil, err
	}
	err = each(k.maps["edges"], func(edge hooksEdge, _ hooksNode) {
		if h := tables[edge.Table]; h != nil {
			h.edges = append(h.edges, edge)
		} else {
			stray = append(stray, edge)
		}
	})
	return slices.Collect(maps.Keys(k.runs)), errors.Join(err, k.deleteEdges(stray))
}

// each visits the entries of a map, if the entry has such a map.
func each[K, V any](m *ebpf.Map, visit func(K, V)) error {
	if m == nil {
		return nil
	}
	var key K
	var value V
	entries := m.Iterate()
	for entries.Next(&key, &value) {
		visit(key, value)
	}
	return entries.Err()
}
