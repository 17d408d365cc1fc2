package policy

import (
	"slices"
	"strings"
)

// Repository is the git repository of a workspace.
type Repository struct {
	// Folder holds the worktree's own state, and Common the objects and refs.
	// They differ only in a linked worktree.
	Folder, Common string
	// Branch is the ref checked out at the start, such as "refs/heads/main".
	Branch string
	// Vouched says that the folders confirm belonging to the workspace. A .git
	// file can point anywhere, so without this they are protected but never granted.
	Vouched bool
	// Reftable says that all refs share one file.
	Reftable bool
}

var (
	gitProtected = deny("protected: .git", "for git init or clone use $TMPDIR, or allow it with --git write")
	gitSettings  = deny("git: commit changes only the index, new objects and the run's own refs",
		"do this step outside the run, or use --git write")
	gitOtherRef = deny("git: commit moves only the run's own branches",
		"make a branch of your own with git switch -c NAME, or use --git write")
	gitAllowed = allow("git: commit")
)

// worktreeState is what git keeps beside HEAD while it stages, merges and rebases.
var worktreeState = []string{
	"HEAD", "index", "ORIG_HEAD", "FETCH_HEAD", "MERGE_HEAD", "REBASE_HEAD", "REVERT_HEAD", "CHERRY_PICK_HEAD",
	"AUTO_MERGE", "MERGE_MSG", "MERGE_MODE", "MERGE_RR", "MERGE_AUTOSTASH", "SQUASH_MSG", "COMMIT_EDITMSG",
	"TAG_EDITMSG", "ADD_EDIT.patch", "addp-hunk-edit.diff", "logs/HEAD",
}

var worktreeStatePrefixes = []string{"index.", "next-index-", "sharedindex", "BISECT_"}

var worktreeStateFolders = []string{"rebase-merge", "rebase-apply", "sequencer", "refs/bisect", "refs/rewritten"}

func (g Repository) folders() []string {
	if g.Folder == "" {
		return nil
	}
	return slices.Compact([]string{g.Folder, g.Common})
}

func (g Repository) granted() []string {
	if !g.Vouched {
		return nil
	}
	return g.folders()
}

func (g Repository) holds(p string) bool { return Within(p, g.Folder) || Within(p, g.Common) }

// gitRemedy refuses a change to the repository at level read, and names the lowest level that would allow it.
func (r *Rules) gitRemedy(q Request, facts Facts) Decision {
	d := gitProtected
	if r.host.Repository.decideCommit(q, facts).Allowed {
		d.Advice = "let the run commit with --git commit, or change anything there with --git write"
	}
	if r.policy.Mode == ReadOnly {
		d.Advice += ", in --mode " + string(WorkspaceWrite)
	}
	return d
}

// RepacksRefs reports whether a rename is git putting a new packed-refs in place.
// git does that whenever it deletes a ref, even a loose one. At level commit a guard
// may report success for it if the refs are the same, and leave the old file alone.
func (r *Rules) RepacksRefs(from, to string) bool {
	return r.policy.Files.Git == GitCommit && to == r.host.Repository.Common+"/packed-refs" && from == to+".new"
}

// decideCommit judges a change inside the repository at level commit. It lists
// what is allowed, so a file that a later git invents is refused.
func (g Repository) decideCommit(q Request, facts Facts) Decision {
	if q.Kind != File && q.Kind != Folder || q.Kind == Folder && q.Op != Create && q.Op != Delete {
		return gitSettings
	}
	if q.Op == Link && !Within(q.Path, g.Common+"/objects") && !Within(q.Path, g.Common+"/lfs") {
		return gitSettings
	}
	if name, ok := strings.CutPrefix(q.Path, g.Folder+"/"); ok {
		if name == "HEAD" && (q.Op == Delete || q.Op == Rename) {
			return gitSettings
		}
		if isWorktreeState(strings.TrimSuffix(name, ".lock"), q.Kind) {
			return gitAllowed
		}
	}
	name, _ := strings.CutPrefix(q.Path, g.Common+"/")
	ref := strings.TrimSuffix(strings.TrimPrefix(name, "logs/"), ".lock")
	switch {
	case Within(name, "objects/info"):
	case strings.HasPrefix(name, "objects/") || Within(name, "lfs") || Within(name, "rr-cache"),
		name == "packed-refs.lock" || name == "packed-refs.new":
		return onlyNew(q, facts)
	case Within(ref, "refs/heads") || Within(ref, "refs/tags"):
		return g.decideRef(q, ref, facts)
	case Within(ref, "refs/remotes") || ref == "refs/stash":
		return gitAllowed
	case q.Kind == Folder && q.Op == Create && (name == "logs" || name == "logs/refs"):
		return gitAllowed
	}
	return gitSettings
}

func isWorktreeState(name string, kind Kind) bool {
	if slices.ContainsFunc(worktreeStateFolders, func(folder string) bool { return Within(name, folder) }) {
		return true
	}
	if kind == Folder {
		return name == "logs" || name == "refs"
	}
	return slices.Contains(worktreeState, name) || !strings.Contains(name, "/") &&
		slices.ContainsFunc(worktreeStatePrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// onlyNew lets a run add files and change those that it added.
func onlyNew(q Request, facts Facts) Decision {
	if facts.Origin(q.Path) == Foreign && q.Kind != Folder {
		return gitSettings
	}
	return gitAllowed.remembering(FromRun)
}

// decideRef judges a branch or tag, its lock and its reflog.
func (g Repository) decideRef(q Request, ref string, facts Facts) Decision {
	loose := g.Common + "/" + ref
	if q.Kind == Folder {
		if q.Op == Create && facts.Packed(ref, Folder) {
			return gitOtherRef
		}
		return gitAllowed
	}
	if ref == g.Branch {
		if q.Path == loose && (q.Op == Delete || q.Op == Rename) {
			return gitOtherRef
		}
		return gitAllowed
	}
	taken := func(ref string) bool { return facts.Origin(g.Common+"/"+ref) == Foreign || facts.Packed(ref, File) }
	// git prefers a tag to the branch of the same name.
	if tag, isTag := strings.CutPrefix(ref, "refs/tags/"); taken(ref) || isTag && taken("refs/heads/"+tag) {
		return gitOtherRef
	}
	return gitAllowed.remembering(FromRun)
}
