// Package landlock turns a policy into a Landlock ruleset. For the broker, a
// [Plan] lets a command read and execute, and change nothing. Behind the hooks
// of the bpf guard, a Fence holds the writable folders.
//
// Landlock can only grant whole hierarchies. To leave out a credential, a
// plan grants its siblings instead of its parent, level by level.
package landlock

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"enforce/policy"
)

// maxEntries bounds the folder entries that a plan looks at, so that a
// crowded home folder does not slow the start.
const maxEntries = 512

// A Plan lists the hierarchies to grant.
type Plan struct {
	Grants []string
	// Exact says that the grants hold nothing that the policy closes. If they do,
	// the kernel must not be left to decide any read.
	Exact bool

	rules  *policy.Rules
	roots  []policy.Root
	budget int
}

// NewPlan works out the grants for the file system as it is now.
func NewPlan(rules *policy.Rules) Plan {
	p := Plan{Exact: !rules.HidesByName(), rules: rules, roots: rules.ReadRoots(), budget: maxEntries}
	everything := slices.ContainsFunc(p.roots, func(root policy.Root) bool { return root.Path == "/" })
	if everything {
		p.grant("/")
		p.grant("/dev/shm")
	}
	for _, root := range p.roots {
		switch {
		case !everything:
			p.Exact = p.Exact && !root.Partial
			p.grantRoot(root.Path)
		case root.Temporary:
			// The grant adds no right. It makes the kernel free the folder's block later, not while we wait to exit.
			p.grant(root.Path)
		}
	}
	return p
}

// grantRoot climbs from a path that the run may yet create, since only a
// grant that exists now can let it execute what it builds there.
func (p *Plan) grantRoot(root string) {
	for folder := root; ; folder = path.Dir(folder) {
		if _, err := os.Lstat(folder); !errors.Is(err, fs.ErrNotExist) {
			p.Exact = p.Exact && folder == root
			p.grant(folder)
			return
		}
		if !p.rules.TakesNewEntries(root) {
			return
		}
	}
}

func (p *Plan) grant(file string) {
	// Devices are opened by the broker, which can tell a disk from a terminal.
	if p.rules.Hides(file) || policy.Within(file, "/dev") && !policy.Within(file, "/dev/shm") {
		return
	}
	if file == "/" || p.rules.HidesBeneath(file) {
		if entries, ok := p.list(file); ok {
			for _, entry := range entries {
				if child := path.Join(file, entry.Name()); entry.IsDir() || isProgram(entry) {
					p.grant(child)
				}
			}
			return
		}
		p.Exact = false
	}
	p.Grants = append(p.Grants, file)
}

// list returns a folder's entries, unless granting them one by one would leave
// programs there that cannot be executed.
func (p *Plan) list(folder string) ([]fs.DirEntry, bool) {
	if p.rules.TakesNewEntries(folder) || slices.ContainsFunc(p.roots, func(r policy.Root) bool { return willAppear(r, folder) }) {
		return nil, false
	}
	file, err := os.OpenFile(folder, os.O_RDONLY|syscall.O_NONBLOCK, 0) // spares the calls that would set and clear that flag
	if err != nil {
		return nil, false
	}
	defer file.Close()
	entries, err := file.ReadDir(p.budget + 1)
	if len(entries) > p.budget || err != nil && !errors.Is(err, io.EOF) {
		return nil, false
	}
	p.budget -= len(entries)
	return entries, true
}

// willAppear reports whether a writable root needs an entry that the folder lacks.
func willAppear(root policy.Root, folder string) bool {
	if !root.Writable || !policy.Within(root.Path, folder) {
		return false
	}
	entry := root.Path
	for entry != folder && path.Dir(entry) != folder {
		entry = path.Dir(entry)
	}
	_, err := os.Lstat(entry)
	return err != nil || entry == folder && root.Partial
}

// isProgram picks the plain files that need a grant. The others get none: a
// grant follows the inode, and the owner may rename that onto a credential.
func isProgram(entry fs.DirEntry) bool {
	if !entry.Type().IsRegular() {
		return false
	}
	info, err := entry.Info()
	return err == nil && info.Mode()&0o111 != 0
}
