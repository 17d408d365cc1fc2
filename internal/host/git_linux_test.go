package host

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"enforce/policy"
)

func TestFindRepository(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip(err)
	}
	root := tree(t, "pipe/", ".git=stops the search above this folder")
	for line := range strings.Lines(`init -b trunk lib
		-C lib commit --allow-empty -m first
		clone lib main
		-C main worktree add -b side ../linked
		-C main worktree add --detach ../detached
		-C main -c protocol.file.allow=always submodule add ../lib sub`) {
		git := exec.CommandContext(t.Context(), "git", strings.Fields("-c user.name=a -c user.email=a@a.test "+line)...)
		git.Dir, git.Env = root, []string{"HOME=" + root, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
		if out, err := git.CombinedOutput(); err != nil {
			t.Fatalf("git %s: %v\n%s", line, err, out)
		}
	}
	plant(t, root, "main/src/deep/", "planted/.git=gitdir: @/main/.git\n", "copied/.git=gitdir: @/main/.git/worktrees/linked\n",
		"borrowed/.git=gitdir: ../main/.git/modules/sub\n", "symlinked/.git->../main/.git",
		"shared/.git/HEAD=ref: refs/heads/trunk\n", "shared/.git/commondir=@/main/.git\n", "table/.git/HEAD=ref: refs/heads/.invalid\n")
	must(t, syscall.Mkfifo(root+"/pipe/.git", 0o600))

	found := func(folder, common, branch string, vouched bool) policy.Repository {
		if branch != "" {
			branch = "refs/heads/" + branch
		}
		return policy.Repository{
			Folder: root + "/" + folder, Common: root + "/" + common, Branch: branch, Vouched: vouched, Reftable: branch == "refs/heads/.invalid",
		}
	}
	for workspace, want := range map[string]policy.Repository{
		"main":          found("main/.git", "main/.git", "trunk", true),
		"main/src/deep": found("main/.git", "main/.git", "trunk", true),
		"linked":        found("main/.git/worktrees/linked", "main/.git", "side", true),
		"detached":      found("main/.git/worktrees/detached", "main/.git", "", true),
		"main/sub":      found("main/.git/modules/sub", "main/.git/modules/sub", "trunk", true),
		"table":         found("table/.git", "table/.git", ".invalid", true),
		"planted":       found("main/.git", "main/.git", "trunk", false),
		"symlinked":     found("main/.git", "main/.git", "trunk", false),
		"copied":        found("main/.git/worktrees/linked", "main/.git", "side", false),
		"borrowed":      found("main/.git/modules/sub", "main/.git/modules/sub", "trunk", false),
		"shared":        found("shared/.git", "main/.git", "trunk", false),
		"pipe":          {},
		"main/.git":     {},
	} {
		equal(t, workspace, findRepository(root+"/"+workspace, NewLinks()), want)
	}
}
