// Package origin knows who made a file: this run, a run of this workspace, or somebody else.
package origin

import (
	"errors"
	"maps"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"enforce/internal/thread"
	"enforce/policy"
)

// ID names one file for good. The birth time tells it from a later one with the same inode number.
type ID struct {
	Device, Inode uint64
	Born          int64
}

// Stat describes the name in the open folder, without following it. An empty name means the descriptor itself.
func Stat(folder int, name string) (stat unix.Statx_t, err error) {
	const fields = unix.STATX_TYPE | unix.STATX_MODE | unix.STATX_NLINK | unix.STATX_UID | unix.STATX_INO | unix.STATX_BTIME
	err = unix.Statx(folder, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, fields, &stat)
	return stat, err
}

// IDOf returns the identity of a file that Stat described.
func IDOf(stat *unix.Statx_t) ID {
	id := ID{Device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), Inode: stat.Ino}
	if stat.Mask&unix.STATX_BTIME != 0 {
		id.Born = stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec)
	}
	return id
}

// KindOf returns the type in a file mode.
func KindOf(mode uint32) policy.Kind {
	switch mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return policy.Folder
	case unix.S_IFLNK:
		return policy.Symlink
	case unix.S_IFCHR:
		return policy.CharDevice
	case unix.S_IFBLK:
		return policy.BlockDevice
	case unix.S_IFIFO, unix.S_IFSOCK:
		return policy.Special
	}
	return policy.File
}

// SharedMemory is the folder whose files are memory.
const SharedMemory = "/dev/shm"

// maxCached bounds the origins kept in memory that the ledger could also tell.
const maxCached = 4096

// Tracker implements [policy.Facts] for files. Any goroutine may use it.
type Tracker struct {
	packedRefs
	ledger ledger
	hooks  Hooks // nil unless they judge files too

	mu       sync.Mutex
	known    map[ID]policy.Origin
	spilled  bool // the ledger has entries that known lacks
	inMemory map[string]bool
	reported map[string]bool // by the hooks, and not yet in the ledger
	pruneAt  int
}

// NewTracker keeps what must outlast the run in ledgerFolder, which it makes when first needed.
func NewTracker(ledgerFolder string, repository policy.Repository) *Tracker {
	return &Tracker{
		packedRefs: packedRefs{path: repository.Common + "/packed-refs"},
		ledger:     ledger{folder: ledgerFolder},
		known:      map[ID]policy.Origin{},
		inMemory:   map[string]bool{},
	}
}

// Origin answers for whatever is at the path now.
func (t *Tracker) Origin(path string) policy.Origin {
	stat, err := Stat(unix.AT_FDCWD, path)
	switch {
	case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR):
		return policy.Absent
	case err != nil:
		return policy.Foreign
	}
	return t.OriginOf(path, IDOf(&stat))
}

// OriginOf answers for the file with that identity, found at the path.
func (t *Tracker) OriginOf(path string, id ID) policy.Origin {
	t.mu.Lock()
	defer t.mu.Unlock()
	if origin, ok := t.known[id]; ok {
		return origin
	}
	listed := false
	thread.Ordinary(func() { listed = t.ledger.has(path, id) })
	if !listed && t.hooks != nil && withFile(path, id, t.hooks.Made) {
		return policy.FromWorkspace
	}
	if !listed {
		return policy.Foreign
	}
	t.cache(id)
	return policy.FromWorkspace
}

func (t *Tracker) cache(listed ID) {
	if t.spilled = t.spilled || len(t.known) >= maxCached; !t.spilled {
		t.known[listed] = policy.FromWorkspace
	}
}

// Remember notes that the run made the file, or gave it this path.
func (t *Tracker) Remember(path string, id ID, origin policy.Origin) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.hooks != nil {
		withFile(path, id, t.tellHooks)
	}
	listed := false
	if origin == policy.FromWorkspace {
		thread.Ordinary(func() { listed = t.ledger.add(path, id) })
	}
	if listed {
		t.cache(id)
	} else {
		t.known[id] = origin
	}
}

// Made notes any new name, whichever rule allowed it.
func (t *Tracker) Made(name string) {
	if folder, _ := path.Split(name); folder == SharedMemory+"/" {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.inMemory[name] = true
	}
}

// InMemory lists the entries of SharedMemory that this run has made.
func (t *Tracker) InMemory() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.inMemory))
}

// Forget notes that the file has lost this path, and with gone set, its last one.
func (t *Tracker) Forget(path string, id ID, gone bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.inMemory, path)
	if t.known[id] == policy.FromWorkspace || t.spilled {
		thread.Ordinary(func() { t.ledger.remove(path) })
	}
	if gone {
		delete(t.known, id)
	}
}
