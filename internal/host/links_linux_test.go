package host

import (
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

// tree makes a folder of entries written "folder/", "link->target" or "file=text". @ stands for that folder.
func tree(t *testing.T, entries ...string) string {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	plant(t, root, entries...)
	return root
}

func plant(t *testing.T, root string, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		link, target, isLink := strings.Cut(entry, "->")
		name, text, isFile := strings.Cut(link, "=")
		must(t, os.MkdirAll(filepath.Dir(root+"/"+name), 0o700))
		if isLink {
			must(t, os.Symlink(strings.ReplaceAll(target, "@", root), root+"/"+name))
		} else if isFile {
			must(t, os.WriteFile(root+"/"+name, []byte(strings.ReplaceAll(text, "@", root)), 0o600))
		}
	}
}

func TestResolveAgreesWithEvalSymlinks(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		must(t, flag.Set(name, value))
	}
	// Every folder has every name, so that most walks exist.
	root := tree(t, "a/a->.", "a/b/a->../..//b/", "a/b/b->@/a", "a/b/c->b/b/..", "a/c->../c/a", "b->a/b", "c/a/", "c/b->@/b/c", "c/c->./a/..",
		"c/a/a->..", "c/a/b->../b", "c/a/c->@")
	shared := NewLinks()
	rapid.Check(t, func(t *rapid.T) {
		walk := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "..", ".", ""}), 0, 6).Draw(t, "walk")
		name := root + "/" + strings.Join(walk, "/")
		got, _ := shared.Resolve(name)
		if want, err := filepath.EvalSymlinks(name); err == nil && got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
		if again, _ := NewLinks().Resolve(got); again != got || got != filepath.Clean(got) {
			t.Fatalf("%s resolves further, to %s", got, again)
		}
	})
}

func TestResolve(t *testing.T) {
	root := tree(t, "real/deep/", "real/file=", "link->real/deep", "chain->link", "dangling->gone/away", "loop->loop")
	for name, want := range map[string]string{ // the target, then the links on the way
		"real/file":       "@/real/file",
		"real/file/below": "@/real/file/below",
		"chain/new/file":  "@/real/deep/new/file @/chain @/link",
		"link/../file":    "@/real/file @/link",
		"dangling/x":      "@/gone/away/x @/dangling",
		"missing/../link": "@/real/deep @/link",
		"loop/x":          "@/loop/x" + strings.Repeat(" @/loop", 40),
	} {
		target, via := NewLinks().Resolve(root + "/" + name)
		equal(t, name, strings.Join(append([]string{target}, via...), " "), strings.ReplaceAll(want, "@", root))
	}
	top, _ := NewLinks().Resolve("/../..//.")
	equal(t, "above the root", top, "/")
}

func TestFilesIn(t *testing.T) {
	root := tree(t, "key=", "ssh/plain=", "ssh/id->../key", "ssh/folder->..", "ssh/dangling->gone")
	links := NewLinks()
	for name, want := range map[string][]string{"ssh": {root + "/ssh/id"}, "key": nil, "missing": nil} {
		folder, _ := links.Resolve(root + "/" + name)
		equal(t, name, links.FilesIn(folder), want)
	}
}
