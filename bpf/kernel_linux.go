package bpf

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

// Entry is where the programs are attached.
type Entry string

// The entries.
const (
	// Wrapper is fmod_ret/security_*. It runs before Landlock, and needs no bpf in the kernel's lsm= list.
	Wrapper Entry = "fmod_ret"
	// LSM is lsm/*. It runs after Landlock, and so never sees what Landlock refuses.
	LSM Entry = "lsm"
	// Reports is Landlock's tracepoints. They decide nothing, and pass on what Landlock refuses.
	Reports Entry = "reports"
)

// Decides reports whether the programs at this entry hold a boundary.
func (e Entry) Decides() bool { return e == Wrapper || e == LSM }

// ParseEntries returns the entries that a setting stands for, in order of preference.
func ParseEntries(setting string) ([]Entry, error) {
	all := []Entry{Wrapper, LSM, Reports}
	switch entry := Entry(strings.ToLower(setting)); {
	case entry == "" || entry == "auto":
		return all, nil
	case entry == "none":
		return nil, nil
	case slices.Contains(all, entry):
		return []Entry{entry}, nil
	}
	return nil, fmt.Errorf("there is no entry %q; use auto, fmod_ret, lsm, reports or none", setting)
}

// Layout numbers the form of the maps. A service can adopt only runs whose maps have its own.
const Layout = 1

// activeLoadKey is the entry of the commands map that says which programs report.
const activeLoadKey = uint32(0)

// Options say how to attach.
type Options struct {
	// Pins is a folder in a BPF file system, from [PinFolder].
	Pins string
	// Entries are tried in turn.
	Entries []Entry
	// Few sizes the maps for the runs of one program, not of a machine.
	Few bool
}

// Kernel is the attached programs and their maps. Any goroutine may use it.
type Kernel struct {
	Entry Entry
	// PassedOver says why the entries before this one could not be used.
	PassedOver error

	maps map[string]*ebpf.Map
	load uint64
	mu   sync.Mutex
	runs map[Ticket]*held
	feed
}

// Open attaches at the first entry that passes a canary denial, and takes over
// the maps and runs that an earlier Open left pinned. The earlier programs stay
// attached until the new ones have proved themselves. Close leaves everything
// in force; [Unpin] ends that.
func Open(o Options) (*Kernel, error) {
	types := btf.NewCache()
	var failures []error
	for _, entry := range o.Entries {
		k, err := open(o, entry, types)
		if err == nil {
			k.PassedOver = errors.Join(failures...)
			return k, nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", entry, err))
	}
	return nil, errors.Join(failures...)
}

func open(o Options, entry Entry, types *btf.Cache) (*Kernel, error) {
	k := &Kernel{Entry: entry, load: rand.Uint64() | 1, runs: map[Ticket]*held{}}
	spec, err := describe(entry, k.load, types)
	if err != nil {
		return nil, err
	}
	folder := filepath.Join(o.Pins, fmt.Sprintf("hooks-%d", Layout))
	if !entry.Decides() {
		folder = filepath.Join(o.Pins, fmt.Sprintf("reports-%d", Layout))
	}
	_, absent := os.Stat(folder)
	links := filepath.Join(folder, fmt.Sprintf("links-%x", k.load))
	if err = os.MkdirAll(links, 0o700); err == nil {
		k.maps, err = attach(spec, o.Few, folder, links, types)
	}
	if err == nil {
		err = k.openFeed()
	}
	if commands := k.maps["commands"]; err == nil && commands != nil {
		var before uint64
		_ = commands.Lookup(activeLoadKey, &before) // the first has none before it
		if err = errors.Join(commands.Put(activeLoadKey, k.load), k.canary()); err != nil {
			err = errors.Join(err, commands.Put(activeLoadKey, before))
		}
	} else if err == nil {
		err = k.canary()
	}
	if err == nil {
		err = errors.Join(removeBeside(links, "links-"), removeBeside(folder, ""))
	}
	if err == nil {
		return k, nil
	}
	if absent != nil {
		links = folder
	}
	k.Close()
	return nil, errors.Join(err, os.RemoveAll(links))
}

// removeBeside removes the entries beside kept whose names have the prefix.
func removeBeside(kept, prefix string) error {
	others, err := os.ReadDir(filepath.Dir(kept))
	for _, other := range slices.DeleteFunc(others, func(e os.DirEntry) bool { return e.Name() == filepath.Base(kept) }) {
		if strings.HasPrefix(other.Name(), prefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(filepath.Dir(kept), other.Name())))
		}
	}
	return err
}

// Close releases this process's hold. The pins keep the programs attached.
func (k *Kernel) Close() {
	k.StopReading()
	for _, m := range k.maps {
		_ = m.Close() // it holds no data to lose
	}
}
