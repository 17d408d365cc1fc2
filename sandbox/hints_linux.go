package sandbox

import (
	"fmt"

	"golang.org/x/sys/unix"

	"enforce/internal/text"
	"enforce/policy"
)

// The lines of a summary that are neither denials nor limits.

// warn notes a failure to tidy up, which does not change how the command ended.
func (r *run) warn(err error) {
	if err != nil {
		r.warnings += "enforce: left behind: " + text.Visible(err.Error()) + "\n"
	}
}

// rootHint explains the refusals of plain file permissions, which surprise whoever used sudo.
func (r *run) rootHint() string {
	var workspace unix.Stat_t
	if r.result.Status != Exited || r.result.ExitCode == 0 || r.Account.UID != 0 || unix.Stat(r.Workspace, &workspace) != nil || workspace.Uid == 0 {
		return ""
	}
	return fmt.Sprintf("enforce: root has no privileges in a run, and the workspace is another user's; to act as its owner, add --user %d\n", workspace.Uid)
}

// branchHint warns that the run has switched to a branch that it could not move, since the next run can.
func (r *run) branchHint() string {
	if r.policy.Files.Git != policy.GitCommit || r.Repository.Folder == "" {
		return ""
	}
	branch := r.CheckedOut()
	if branch == "" || branch == r.Repository.Branch || r.origins.Origin(r.Repository.Common+"/"+branch) == policy.FromRun {
		return ""
	}
	return fmt.Sprintf("enforce: %s is now checked out, so the next run with --git commit may move it; switch back to prevent that\n", text.Visible(branch))
}
