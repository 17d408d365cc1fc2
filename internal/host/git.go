package host

import (
	"io"
	"os"
	"path"
	"strings"

	"enforce/policy"
)

// findRepository looks for .git in the workspace and above it, as git does.
func findRepository(workspace string, links policy.Links) policy.Repository {
	for top := workspace; ; top = path.Dir(top) {
		dotGit := path.Join(top, ".git")
		if _, err := os.Lstat(dotGit); err == nil {
			return openRepository(dotGit, workspace, links)
		}
		if top == "/" {
			return policy.Repository{}
		}
	}
}

func openRepository(dotGit, workspace string, links policy.Links) policy.Repository {
	follow := func(from, to string) string {
		if !path.IsAbs(to) {
			to = from + "/" + to
		}
		target, _ := links.Resolve(to)
		return target
	}
	top := path.Dir(dotGit)
	g := policy.Repository{Folder: follow(top, ".git")}
	if elsewhere, ok := strings.CutPrefix(firstLine(dotGit), "gitdir: "); ok {
		g.Folder = follow(top, elsewhere)
	}
	head := firstLine(g.Folder + "/HEAD")
	g.Common = follow(g.Folder, firstLine(g.Folder+"/commondir"))
	if head == "" || policy.Within(workspace, g.Folder) || policy.Within(workspace, g.Common) {
		return policy.Repository{}
	}
	g.Branch = branchIn(head)
	g.Reftable = g.Branch == "refs/heads/.invalid"
	if g.Common != g.Folder { // a linked worktree, which its repository points back to
		g.Vouched = path.Dir(g.Folder) == g.Common+"/worktrees" && follow(g.Folder, firstLine(g.Folder+"/gitdir")) == dotGit
		return g
	}
	superproject, _, isSubmodule := strings.Cut(g.Folder, "/.git/modules/")
	g.Vouched = g.Folder == dotGit || isSubmodule && policy.Within(top, superproject)
	return g
}

// CheckedOut returns the branch that HEAD names now, or "".
func (h *Host) CheckedOut() string { return branchIn(firstLine(h.Repository.Folder + "/HEAD")) }

func branchIn(head string) string {
	if branch, ok := strings.CutPrefix(head, "ref: "); ok {
		return branch
	}
	return ""
}

// firstLine reads one of git's one-line files, or returns "".
func firstLine(name string) string {
	line, _, _ := strings.Cut(smallFile(name), "\n")
	return strings.TrimSpace(line)
}

// smallFile returns the start of a regular file, or "". Opening a named pipe could hang the start.
func smallFile(name string) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, 16<<10))
	return string(data)
}
