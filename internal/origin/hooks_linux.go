package origin

import (
	"maps"

	"golang.org/x/sys/unix"

	"enforce/policy"
)

// Hooks keep their own record of who made a file, which lasts no longer than
// they do. The ledger fills it at the start of a run, and is filled from it at the end.
type Hooks interface {
	// Claim declares a file that was opened with O_PATH to be the run's making.
	Claim(fd int) error
	// Made reports whether a run of this workspace made it.
	Made(fd int) bool
}

// maxShared bounds the ledger's entries that the hooks are told of.
const maxShared = 4096

// Share keeps the hooks and the tracker in agreement from now on.
func (t *Tracker) Share(hooks Hooks) {
	t.hooks, t.reported = hooks, map[string]bool{}
	for path, id := range t.ledger.entries(maxShared) {
		if !withFile(path, id, t.tellHooks) && t.Origin(path) == policy.Absent {
			t.ledger.remove(path)
		}
	}
}

func (t *Tracker) tellHooks(fd int) bool { return t.hooks.Claim(fd) == nil }

// withFile calls act if the path still names that file.
func withFile(path string, id ID, act func(fd int) bool) bool {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	stat, err := Stat(fd, "")
	return err == nil && IDOf(&stat) == id && act(fd)
}

// Reported notes that the hooks have let the run make an entry of a shared folder. It may not be there yet, or any more.
func (t *Tracker) Reported(path string) {
	t.Made(path)
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.reported) >= t.pruneAt {
		gone := func(path string, _ bool) bool {
			_, err := Stat(unix.AT_FDCWD, path)
			return err != nil
		}
		maps.DeleteFunc(t.reported, gone)
		maps.DeleteFunc(t.inMemory, func(name string, _ bool) bool { return name != path && gone(name, true) })
		t.pruneAt = 2*len(t.reported) + 256
	}
	if t.reported != nil {
		t.reported[path] = true
	}
}

// Settle puts in the ledger what the hooks have reported and still vouch for.
func (t *Tracker) Settle() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for path := range t.reported {
		if stat, err := Stat(unix.AT_FDCWD, path); err == nil && withFile(path, IDOf(&stat), t.hooks.Made) {
			t.ledger.add(path, IDOf(&stat))
		}
	}
}
