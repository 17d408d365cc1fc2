package policy

import (
	"path"
	"slices"
	"strings"
)

const (
	readFlag  = "--read"
	writeFlag = "--write"
)

// Decide judges one operation. Its answer depends on its arguments alone.
func (r *Rules) Decide(q Request, facts Facts) Decision {
	switch q.Op {
	case Connect, Listen:
		return r.decideSocket(q)
	case Signal:
		if q.Own {
			return allow("the run's own process")
		}
		return outsideProcess
	case Syscall:
		return deny("system: no mounts, namespaces, keyrings, kernel settings or privileges", "do this step outside the run")
	}
	if hiding := r.hidden.match(q.Path); hiding != nil {
		return hiding.decision
	}
	if d, decided := r.decideSystem(q, facts); decided {
		return d
	}
	if q.Op == Read || q.Op == Exec {
		return r.decideRead(q, facts)
	}
	d := r.decideChange(q, facts)
	if locked, isLock := strings.CutSuffix(q.Path, ".lock"); d.Flag != "" && q.Transient && isLock {
		d.Needs = Literal(locked) + "{,.lock}"
	} else if d.Flag != "" && (q.Transient || q.makesSymlink()) {
		d.Needs = Literal(path.Dir(q.Path))
	}
	return d
}

func (r *Rules) decideRead(q Request, facts Facts) Decision {
	for _, set := range []ruleSet{r.readable, r.writable} {
		if grant := set.match(q.Path); grant != nil {
			return grant.decision
		}
	}
	if entry := r.sharedEntry(q.Path); entry != "" && facts.Origin(entry) >= FromWorkspace {
		return ownSharedEntry
	}
	return deny("read_scope: system", "").withFlag(readFlag)
}

func (r *Rules) decideChange(q Request, facts Facts) Decision {
	if pinned := r.pinned.at(q.Path); pinned != nil && q.Op != Metadata {
		return pinned.decision
	}
	if pinned := r.pinned.beneath(q.Path); pinned != nil && q.Op == Rename {
		return pinned.decision
	}
	if protecting := r.protection(q.Path); protecting != nil {
		return protecting.decision
	}
	// A symlink above a guarded path would redirect it, and a move would carry it off.
	if q.makesSymlink() || q.Op == Rename {
		for _, set := range r.restrictions() {
			if guarded := set.beneath(q.Path); guarded != nil && (q.Op != Rename || facts.Origin(guarded.anchor) != Absent) {
				return guarded.decision
			}
			if guarded := set.at(q.Path); guarded != nil && q.Op != Rename {
				return guarded.decision
			}
		}
	}
	d := r.decideWritable(q, facts)
	if r.ownFolder(q.Path) {
		return d
	}
	if r.gitFolders.match(q.Path) != nil {
		switch {
		case !r.host.Repository.holds(q.Path):
			return gitProtected
		case r.policy.Files.Git != GitCommit:
			return r.gitRemedy(q, facts)
		case d.Allowed:
			return r.host.Repository.decideCommit(q, facts)
		}
	}
	if name := strings.ToLower(path.Base(q.Path)); slices.Contains(loginFiles, name) && q.Kind != Folder {
		if origin := facts.Origin(q.Path); origin != Absent && origin != FromRun {
			return deny("protected: "+name, "the run did not create this file; change it from outside")
		}
		d.Remember = FromRun
	}
	return d
}

var ownSharedEntry = allow("shared folder: new, or made by this workspace")

func (r *Rules) decideWritable(q Request, facts Facts) Decision {
	grant := r.writable.match(q.Path)
	if grant != nil && grant.anchor == q.Path && q.makesSymlink() {
		// The next run would follow this link, and be given its target.
		if grant = r.writable.match(path.Dir(q.Path)); grant == nil {
			return deny("a path given with --write cannot become a symlink", "give its folder to --write instead")
		}
	}
	if grant != nil {
		return grant.decision
	}
	if entry := r.sharedEntry(q.Path); entry != "" {
		origin, name := facts.Origin(entry), strings.ToLower(path.Base(entry))
		switch {
		case name == ".git" || slices.Contains(agentFolders, name): // tools look for these in every folder above their own
			return deny("protected: "+name, "make it in a folder of its own")
		case entry == q.Path && origin != Foreign:
			return ownSharedEntry.remembering(FromWorkspace)
		case origin >= FromWorkspace:
			return ownSharedEntry
		}
		return deny("shared folder: made by someone else", "use $TMPDIR").withFlag(writeFlag)
	}
	if grant = r.writable.beneath(q.Path); grant != nil && q.Op == Create && q.Kind == Folder {
		return grant.decision
	}
	if r.policy.Mode == ReadOnly {
		return deny("mode: "+string(ReadOnly), "").withFlag(writeFlag)
	}
	return deny("outside the workspace", "work in the workspace or $TMPDIR").withFlag(writeFlag)
}

// Through judges following the symlink at link on the way to an operation, so
// that a guarded name guards what it leads to.
func (r *Rules) Through(link string, op Op, facts Facts) Decision {
	if hiding := r.hidden.match(link); hiding != nil {
		return hiding.decision
	}
	if d, decided := decideProcess(Request{Op: Read, Path: link}, facts); decided {
		return d
	}
	if op == Read || op == Exec || op == Connect {
		return allow("symlink")
	}
	if protecting := r.protection(link); protecting != nil {
		return protecting.decision
	}
	if r.policy.Files.Git == GitRead && !r.ownFolder(link) && r.gitFolders.match(link) != nil {
		return gitProtected
	}
	if slices.Contains(loginFiles, strings.ToLower(path.Base(link))) && facts.Origin(link) == Foreign {
		return r.decideChange(Request{Op: op, Path: link}, facts)
	}
	return allow("symlink")
}

// Crosses reports whether moving or linking a file from one path to the other
// would change which rules hold for it or for what it contains. A guard answers
// such a move with EXDEV, so that the program copies and each file is judged.
func (r *Rules) Crosses(from, to string, kind Kind) bool {
	if repository := r.host.Repository; r.policy.Files.Git == GitCommit && repository.holds(from) != repository.holds(to) {
		return true
	}
	switch {
	case kind != Folder:
		return false
	case r.ownFolder(from) != r.ownFolder(to):
		return true
	case r.writable.match(to) == nil && r.writable.beneath(to) != nil:
		return true // a missing parent of a granted path may be made, but only empty
	case r.ownFolder(from):
		return !r.hidden.alike(from, to) || !r.protected.alike(from, to)
	}
	return slices.ContainsFunc(r.restrictions(), func(s ruleSet) bool { return !s.alike(from, to) })
}

func (r *Rules) restrictions() []ruleSet {
	return []ruleSet{r.hidden, r.protected, r.reserved, r.gitFolders}
}

func (r *Rules) protection(p string) *rule {
	if protecting := r.protected.match(p); protecting != nil || r.ownFolder(p) {
		return protecting
	}
	return r.reserved.match(p)
}

func (r *Rules) ownFolder(p string) bool { return Within(p, r.host.Temp) || Within(p, r.host.Cache) }

func (r *Rules) sharedEntry(p string) string { return entryIn(r.shared, p) }

// entryIn returns the top-level entry of one of the folders that p lies in, or "".
func entryIn(folders []string, p string) string {
	for _, folder := range folders {
		if p != folder && Within(p, folder) {
			name, _, _ := strings.Cut(p[len(folder)+1:], "/")
			return p[:len(folder)+1+len(name)]
		}
	}
	return ""
}
