package bpf

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/cilium/ebpf"

	"enforce/internal/proc"
	"enforce/policy"
)

// Run is what the kernel must know of one run.
type Run struct {
	Rules *policy.Rules
	Share Share
	// Workspace tells whose files in shared folders the run may change.
	Workspace string
	// UID is the command's user, and SupervisorUID the one who started it.
	UID, SupervisorUID int
	// Room is the most map entries that it may take.
	Room int
}

// held is what a run has in the maps.
type held struct {
	table     uint32
	edges     []hooksEdge
	keepsakes uint64
	command   uint32
}

const (
	keepsakeSize = 1024
	// keepsakeWeight is how many edges take the same share of their map.
	keepsakeWeight = 16
)

// ErrNoRoom says that a run needs more map entries than it may take.
var ErrNoRoom = errors.New("too many rules")

// NewTicket returns a ticket that nobody can guess. Go's generator is ChaCha8, seeded by the kernel.
func NewTicket() Ticket { return Ticket(rand.Uint64() | 1) }

// Add makes room for a run, with a keepsake that outlasts this process without ever being in a file.
func (k *Kernel) Add(ticket Ticket, keepsake []byte) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	h := &held{}
	k.runs[ticket] = h
	err := errors.Join(k.maps["tallies"].Put(ticket, hooksTally{}), k.maps["logged"].Put(ticket, uint64(0)))
	for part := range slices.Chunk(keepsake, keepsakeSize) {
		var value [keepsakeSize]byte
		if copy(value[:], part); err == nil {
			err = k.maps["keepsakes"].Put(hooksKeepsakeKey{Run: uint64(ticket), Part: h.keepsakes}, value)
			h.keepsakes++
		}
	}
	return err
}

// Keepsake returns what was given to Add, without any zeros at its end.
func (k *Kernel) Keepsake(ticket Ticket) (keepsake []byte) {
	var value [keepsakeSize]byte
	for key := (hooksKeepsakeKey{Run: uint64(ticket)}); k.maps["keepsakes"].Lookup(key, &value) == nil; key.Part++ {
		keepsake = append(keepsake, value[:]...)
	}
	return bytes.TrimRight(keepsake, "\x00")
}

// SetRules gives a run its rules, or replaces them in one step.
func (k *Kernel) SetRules(ticket Ticket, run Run) error {
	if run.Share < ShareOf(run.Rules) {
		return errors.New("the hooks cannot hold these rules without the broker")
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	t := newTable(k.freeTable(), run.Rules, run.Share)
	if len(t.edges) > run.Room {
		return ErrNoRoom
	}
	workspace := sha256.Sum256(fmt.Append(nil, run.UID, " ", run.Workspace))
	t.rules.Workspace, t.rules.Uid, t.rules.SupervisorUid = binary.NativeEndian.Uint64(workspace[:]), uint32(run.UID), uint32(run.SupervisorUID)
	nodes := make([]hooksNode, len(t.nodes))
	for i, node := range t.nodes {
		nodes[i] = *node
	}
	added, err := k.maps["edges"].BatchUpdate(t.edges, nodes, nil)
	if err == nil {
		err = k.maps["runs"].Put(ticket, &t.rules)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("giving the kernel the rules: %w", err), k.deleteEdges(t.edges[:added]))
	}
	h := k.runs[ticket]
	old := h.edges
	h.table, h.edges = t.rules.Table, t.edges
	if len(old) > 0 {
		// A hook that is still reading the old table must not find its restrictions gone.
		err = awaitHooks()
	}
	return errors.Join(err, k.deleteEdges(old))
}

func (k *Kernel) freeTable() uint32 {
	for {
		id, taken := uint32(NewTicket()), false
		for _, h := range k.runs {
			taken = taken || h.table == id
		}
		if !taken {
			return id
		}
	}
}

// awaitHooks returns once every hook that is running now has ended. The kernel
// waits for that after each update of a map of maps.
func awaitHooks() error {
	inner := &ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1}
	outer, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.ArrayOfMaps, KeySize: 4, ValueSize: 4, MaxEntries: 1, InnerMap: inner})
	if err != nil {
		return err
	}
	defer outer.Close()
	value, err := ebpf.NewMap(inner)
	if err != nil {
		return err
	}
	defer value.Close()
	return outer.Put(uint32(0), value)
}

func (k *Kernel) deleteEdges(edges []hooksEdge) (err error) {
	if len(edges) > 0 {
		_, err = k.maps["edges"].BatchDelete(edges, nil)
	}
	return err
}

// Size returns how many map entries a run takes, in the unit of [Run.Room].
func (k *Kernel) Size(ticket Ticket) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	if h := k.runs[ticket]; h != nil {
		return len(h.edges) + keepsakeWeight*int(h.keepsakes)
	}
	return 0
}

// Join makes a process the run's first. It must have one thread and no_new_privs, and be in no other run.
func (k *Kernel) Join(ticket Ticket, pid proc.PID, pidfd int) error {
	if k.Entry.Decides() {
		return k.maps["members"].Update(int32(pidfd), &hooksMember{Run: uint64(ticket)}, ebpf.UpdateNoExist)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.runs[ticket].command = uint32(pid)
	return k.maps["commands"].Put(uint32(pid), ticket)
}

// RunOf returns the run that hooks hold a process in, or 0.
func (k *Kernel) RunOf(pidfd int) Ticket {
	var member hooksMember
	if !k.Entry.Decides() || k.maps["members"].Lookup(int32(pidfd), &member) != nil {
		return 0
	}
	return Ticket(member.Run)
}

// Tally counts a run's events.
type Tally struct {
	// Sent refusals have been put in the buffer, and Lost ones could not be.
	Sent, Lost uint64
	// Made counts the new entries that have been put there.
	Made uint64
}

// Tally returns a run's counts so far.
func (k *Kernel) Tally(ticket Ticket) Tally {
	var tally hooksTally
	_ = k.maps["tallies"].Lookup(ticket, &tally) // a run that is gone has none
	return Tally{tally.Sent, tally.Lost, tally.Made}
}

// Logged returns what was last given to SetLogged, even by a process that has since been killed.
func (k *Kernel) Logged(ticket Ticket) (count uint64) {
	_ = k.maps["logged"].Lookup(ticket, &count) // at first there is none
	return count
}

// SetLogged notes how many of a run's refusals have been accounted for.
func (k *Kernel) SetLogged(ticket Ticket, count uint64) error {
	return k.maps["logged"].Update(ticket, count, ebpf.UpdateExist)
}

// Revoke takes a run's rules away. Whatever is left of it may then do nothing, not even fork.
func (k *Kernel) Revoke(ticket Ticket) error {
	if !k.Entry.Decides() {
		return nil
	}
	// The kernel reuses an entry's memory at once, so no run is added while a hook may still be reading it.
	k.mu.Lock()
	defer k.mu.Unlock()
	return errors.Join(k.delete("runs", ticket), awaitHooks())
}

// Remove clears what a run has in the maps. If a process of it may still be running, Revoke it first.
func (k *Kernel) Remove(ticket Ticket) error {
	err := errors.Join(k.delete("runs", ticket), k.delete("claims", ticket), k.delete("logged", ticket), k.delete("tallies", ticket))
	k.mu.Lock()
	defer k.mu.Unlock()
	h := k.runs[ticket]
	if delete(k.runs, ticket); h == nil {
		return err
	}
	for part := range h.keepsakes {
		err = errors.Join(err, k.delete("keepsakes", hooksKeepsakeKey{Run: uint64(ticket), Part: part}))
	}
	var owner Ticket // the pid may be another run's by now
	if commands := k.maps["commands"]; commands != nil && commands.Lookup(h.command, &owner) == nil && owner == ticket {
		err = errors.Join(err, commands.Delete(h.command))
	}
	return errors.Join(err, k.deleteEdges(h.edges))
}

func (k *Kernel) delete(name string, key any) error {
	if m := k.maps[name]; m != nil {
		if err := m.Delete(key); !errors.Is(err, ebpf.ErrKeyNotExist) {
			return err
		}
	}
	return nil
}
