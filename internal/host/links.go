package host

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

const (
	maxLinks = 40 // as in the kernel
	// maxListed bounds the entries of a credential folder that are checked for symlinks.
	maxListed = 256
)

// Links implements [policy.Links]. It looks at each path once, so it suits one start.
type Links struct {
	seen   map[string]step
	listed map[string][]string // the answers of FilesIn
	buffer []byte              // nil if it may not look at the disk
}

// step is what lies at a path whose folder is resolved.
type step struct {
	absent bool
	closed bool // its folder may not be searched
	link   string
}

// NewLinks returns a Links that has seen nothing.
func NewLinks() Links {
	return Links{make(map[string]step, 200), map[string][]string{}, make([]byte, 4096)}
}

// Resolve follows an absolute path as far as it exists.
func (l Links) Resolve(name string) (target string, via []string) {
	// Until a link changes it, name[:end] is the path so far, so most steps allocate nothing.
	for end, absent := 0, false; end < len(name); {
		start := end
		next, _, _ := strings.Cut(name[start+1:], "/")
		end += 1 + len(next)
		switch next {
		case "", ".":
			name, end = name[:start]+name[end:], start
			continue
		case "..":
			start = max(0, strings.LastIndexByte(name[:start], '/'))
			name, end, absent = name[:start]+name[end:], start, false
			continue
		}
		if absent {
			continue
		}
		found := l.look(name[:end])
		if absent = found.absent; found.link == "" || len(via) == maxLinks {
			continue
		}
		via = append(via, name[:end])
		if path.IsAbs(found.link) {
			start = 0
		}
		name, end = name[:start]+"/"+found.link+name[end:], start
	}
	return cmp.Or(name, "/"), via
}

func (l Links) look(file string) step {
	found, ok := l.seen[file]
	if !ok && l.buffer != nil {
		// Most are no links, which the bare call says without allocating.
		n, err := syscall.Readlink(file, l.buffer)
		found = step{err != nil && !errors.Is(err, syscall.EINVAL), errors.Is(err, syscall.EACCES), string(l.buffer[:max(n, 0)])}
		l.seen[file] = found
	}
	return found
}

// Unsearchable lists the folders in which symlinks could not be looked for.
func (h *Host) Unsearchable() (folders []string) {
	for file, found := range h.links.seen {
		if found.closed {
			folders = append(folders, path.Dir(file))
		}
	}
	return folders
}

// FilesIn lists the symlinks in a resolved folder that lead to regular files, as dotfile managers make them.
func (l Links) FilesIn(folder string) []string {
	if found, ok := l.seen[folder]; !ok || found.absent || l.buffer == nil {
		return l.listed[folder]
	}
	file, err := os.Open(folder + "/.") // fails at once for anything but a folder
	if err != nil {
		return nil
	}
	defer file.Close()
	entries, _ := file.ReadDir(maxListed)
	var links []string
	for _, entry := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Type() != fs.ModeSymlink }) {
		link := path.Join(folder, entry.Name())
		if info, err := os.Stat(link); err == nil && info.Mode().IsRegular() {
			links = append(links, link)
		}
	}
	if links != nil {
		l.listed[folder] = links
	}
	return links
}
