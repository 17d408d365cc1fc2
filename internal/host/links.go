package host

import (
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
type Links struct{ seen map[string]step }

// step is what lies at a path whose folder is resolved.
type step struct {
	absent bool
	link   string
}

// NewLinks returns a Links that has seen nothing.
func NewLinks() Links { return Links{make(map[string]step, 128)} }

// Resolve follows an absolute path as far as it exists.
func (l Links) Resolve(name string) (target string, via []string) {
	target = "/"
	for name != "" {
		var first string
		first, name, _ = strings.Cut(name, "/")
		if first == "" {
			continue
		}
		next := path.Join(target, first)
		found := l.look(target, next)
		if found.link == "" || len(via) == maxLinks {
			target = next
			continue
		}
		via, name = append(via, next), found.link+"/"+name
		if path.IsAbs(found.link) {
			target = "/"
		}
	}
	return target, via
}

func (l Links) look(folder, file string) step {
	found, ok := l.seen[file]
	if ok {
		return found
	}
	if found.absent = l.seen[folder].absent; !found.absent {
		var err error
		found.link, err = os.Readlink(file)
		found.absent = err != nil && !errors.Is(err, syscall.EINVAL)
	}
	l.seen[file] = found
	return found
}

// FilesIn lists the symlinks in a resolved folder that lead to regular files, as dotfile managers make them.
func (l Links) FilesIn(folder string) []string {
	if l.seen[folder].absent {
		return nil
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
	return links
}
