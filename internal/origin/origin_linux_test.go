package origin

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"enforce/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// put makes or replaces a file, as an editor does.
func put(t *testing.T, path, text string) ID {
	t.Helper()
	must(t, os.WriteFile(path+".new", []byte(text), 0o600))
	must(t, os.Rename(path+".new", path))
	stat, err := Stat(unix.AT_FDCWD, path)
	must(t, err)
	return IDOf(&stat)
}

func expect(t *testing.T, when string, tracker *Tracker, path string, want policy.Origin) {
	t.Helper()
	if got := tracker.Origin(path); got != want {
		t.Errorf("%s: origin %d, want %d", when, got, want)
	}
}

func TestOriginWithinARun(t *testing.T) {
	root, ledger := t.TempDir(), t.TempDir()
	run, a, b := NewTracker(ledger, policy.Repository{}), root+"/a", root+"/b"
	expect(t, "missing", run, a, policy.Absent)
	id := put(t, a, "")
	expect(t, "unknown", run, a, policy.Foreign)
	expect(t, "beneath a file", run, a+"/x", policy.Absent)
	run.Remember(a, id, policy.FromRun)
	expect(t, "made", run, a, policy.FromRun)
	expect(t, "in the next run", NewTracker(ledger, policy.Repository{}), a, policy.Foreign)

	must(t, os.Symlink(a, root+"/link"))
	expect(t, "a symlink to it", run, root+"/link", policy.Foreign)
	must(t, os.Rename(a, b))
	run.Forget(a, id, false)
	expect(t, "renamed", run, b, policy.FromRun)
	put(t, b, "")
	expect(t, "replaced from outside", run, b, policy.Foreign)
}

func TestLedgerOutlastsTheRun(t *testing.T) {
	root := t.TempDir()
	newRun := func() *Tracker { return NewTracker(root+"/state/ledger", policy.Repository{}) }
	first, ids := newRun(), map[string]ID{}
	for _, name := range []string{"/kept", "/replaced", "/forgotten", "/removed"} {
		if ids[name] = put(t, root+name, ""); ids[name].Born == 0 {
			t.Skip("this file system keeps no birth times")
		}
		first.Remember(root+name, ids[name], policy.FromWorkspace)
	}
	put(t, root+"/replaced", "")
	first.Forget(root+"/forgotten", ids["/forgotten"], true)
	must(t, os.Remove(root+"/removed"))

	expect(t, "kept", newRun(), root+"/kept", policy.FromWorkspace)
	expect(t, "replaced", newRun(), root+"/replaced", policy.Foreign)
	expect(t, "forgotten", newRun(), root+"/forgotten", policy.Foreign)
	expect(t, "another workspace", NewTracker(root+"/other", policy.Repository{}), root+"/kept", policy.Foreign)
	reused := ids["/kept"]
	reused.Born++
	if newRun().OriginOf(root+"/kept", reused) != policy.Foreign {
		t.Error("a later file with the same inode number counts as the workspace's")
	}

	newRun().Remember(root+"/undated", ID{Inode: 1}, policy.FromWorkspace)
	newRun().Remember(root+"/kept", ids["/kept"], policy.FromWorkspace)
	if entries, err := os.ReadDir(root + "/state/ledger"); len(entries) != 2 {
		t.Errorf("%d entries after a sweep, want those of kept and replaced: %v", len(entries), err)
	}
}

func TestPacked(t *testing.T) {
	common := t.TempDir()
	run := NewTracker(common+"/ledger", policy.Repository{Common: common})
	packed := func(ref string, kind policy.Kind, want bool) {
		t.Helper()
		if run.Packed("refs/"+ref, kind) != want {
			t.Errorf("%s of kind %d: want %v", ref, kind, want)
		}
	}
	packed("heads/main", policy.File, false)

	put(t, common+"/packed-refs", "# pack-refs with: peeled\naa refs/tags/v1\n^bb\ncc refs/heads/main\ndd refs/heads/fix/a\nee refs/heads/fix-b\n")
	packed("heads/main", policy.File, true)
	packed("tags/v1", policy.File, true)
	packed("heads/mai", policy.File, false)
	packed("heads/main", policy.Folder, true)
	packed("heads/main/x", policy.File, true)
	packed("heads/fix", policy.File, true)
	packed("heads/fix", policy.Folder, false)
	packed("heads/fix/b", policy.File, false)

	put(t, common+"/packed-refs", "aa refs/heads/new\n")
	packed("heads/new", policy.File, true)
	packed("heads/main", policy.File, false)

	must(t, os.Remove(common+"/packed-refs"))
	must(t, os.Mkdir(common+"/packed-refs", 0o700)) // unreadable even for root
	packed("heads/any", policy.File, true)
}
