package landlock

import (
	"errors"
	"fmt"
	"os"
	"path"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"enforce/policy"
)

const (
	reading  = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSReadDir
	fileWork = ll.AccessFSWriteFile | ll.AccessFSTruncate
)

// A Fence is the second layer behind the hooks of the bpf guard. It leaves
// reading and sockets to them, and allows changes only beneath a few folders.
type Fence struct {
	// Open refuses nothing, for hooks that would not see what Landlock refuses first.
	// The ruleset then only gives the run a domain of its own.
	Open bool
	// Folders may be changed at will.
	Folders []string
	// Files are descriptors whose files may be opened again for writing.
	Files []int
}

// NewFence allows at least what the rules do.
func NewFence(rules *policy.Rules) Fence {
	var f Fence
	fixed := map[string]bool{}
	var roots []string
	for line := range rules.Lines() {
		switch line.Effect {
		case policy.Shared:
			f.Folders = append(f.Folders, line.Path)
		case policy.Writable:
			roots = append(roots, line.Path)
		case policy.Pinned:
			fixed[line.Path] = true
		}
	}
	for _, root := range roots {
		if !fixed[root] { // the run may make, remove or replace it
			root = path.Dir(root)
		}
		for info, err := os.Lstat(root); root != "/" && (err != nil || !info.IsDir()); info, err = os.Lstat(root) {
			root = path.Dir(root)
		}
		f.Folders = append(f.Folders, root)
	}
	return f
}

// Load builds the ruleset.
func (f Fence) Load(abi ABI) (*Ruleset, error) {
	handled := abi.handled()
	handled.HandledAccessFS &^= reading | ll.AccessFSResolveUnix
	handled.HandledAccessNet = 0
	if f.Open {
		handled, f = ll.RulesetAttr{HandledAccessFS: ll.AccessFSRefer}, Fence{Folders: []string{"/"}}
	}
	r, err := newRuleset(handled)
	if err != nil {
		return nil, err
	}
	r.readsAll = true
	access := handled.HandledAccessFS
	for _, folder := range f.Folders {
		err = errors.Join(err, r.grant(folder, access, 0))
	}
	if access &= fileWork; access != 0 && len(f.Folders)+len(f.Files) > 0 {
		// The hooks know which devices and processes are the run's own.
		err = errors.Join(err, r.grant("/dev", access, 0), r.grant("/proc", access, 0))
		for _, fd := range f.Files {
			// A pipe or socket takes no rule, and needs none.
			if failed := ll.LandlockAddPathBeneathRule(r.FD, &ll.PathBeneathAttr{AllowedAccess: access, ParentFd: fd}, 0); !errors.Is(failed, unix.EBADFD) {
				err = errors.Join(err, failed)
			}
		}
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("granting the writable folders in Landlock: %w", err)
	}
	return r, nil
}
