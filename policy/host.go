package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"enforce/internal/text"
)

// Host is what Compile needs to know of the machine. Its paths are absolute.
type Host struct {
	// Workspace, Temp and Cache hold no symlink. Temp and Cache are the run's own folders, if it has any.
	Workspace, Temp, Cache string
	// Home is what ~ stands for.
	Home string
	// OtherHomes are further home folders whose credentials the run could reach.
	OtherHomes []string
	// Private are enforce's own files and folders.
	Private []string
	// Tools are programs that a run may execute in any read scope.
	Tools []string
	// Logs are the audit files. Their locks and rotated parts lie beside them, with a suffix.
	Logs []string
	// Control are enforce's own sockets, which no run may reach.
	Control []string
	// Repository is the one that the workspace belongs to, if any.
	Repository Repository
	// IgnoreCase says that the workspace's file system takes A and a as the same.
	IgnoreCase bool
	// Getenv reads the caller's environment.
	Getenv func(name string) string `json:"-"`
	// Links finds out about symlinks.
	Links Links `json:"-"`
}

// Links finds out about the symlinks of a Host.
type Links interface {
	// Resolve follows a path as far as it exists, and lists the symlinks on the way.
	Resolve(path string) (target string, via []string)
	// FilesIn lists the symlinks directly inside a folder that lead to regular files.
	FilesIn(folder string) []string
}

// Expand makes a path of a policy absolute.
func (h Host) Expand(written string) string {
	switch {
	case written == "~" || strings.HasPrefix(written, "~/"):
		return h.Home + written[1:]
	case path.IsAbs(written):
		return written
	}
	return h.Workspace + "/" + written
}

// TrustedFile resolves a file that enforce itself is about to write, with no rule to hold it back.
func (h Host) TrustedFile(written string, p Policy) (string, error) {
	return h.trusted(written, p, true)
}

// TrustedGrant resolves a path that a run is about to be given.
func (h Host) TrustedGrant(written string, p Policy) (string, error) {
	return h.trusted(written, p, false)
}

// trusted refuses a symlink in a
// folder that runs may write to, if that leads out of the folder or strict is set.
func (h Host) trusted(written string, p Policy, strict bool) (string, error) {
	target, via := h.Links.Resolve(written)
	for _, link := range via {
		folders := []string{h.Workspace, h.Cache}
		inHome := Within(link, h.Home) && h.Home != "/" && !slices.Contains(sharedFolders, h.Home)
		if !inHome && !Within(link, h.Workspace) {
			folders = append(folders, entryIn(sharedFolders, link))
		}
		for _, pattern := range p.Files.Write {
			anchor, _ := pattern.split()
			folder, _ := h.Links.Resolve(h.Expand(anchor))
			folders = append(folders, folder)
		}
		suspect := func(folder string) bool { return Within(link, folder) && (strict || !Within(target, folder)) }
		if !Within(link, "/proc") && path.Dir(link) != "/dev" && slices.ContainsFunc(folders, suspect) {
			return "", fmt.Errorf("%s is a symlink that a run or a cloned repository may have put there; if you trust it, name %s instead",
				link, text.Shell(target))
		}
	}
	return target, nil
}
