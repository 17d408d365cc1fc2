package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func newLog(t *testing.T) string { return filepath.Join(t.TempDir(), "state", "audit.jsonl") }

func open(t *testing.T, path string, rotateAt int64) *Writer {
	t.Helper()
	w, err := Open(path)
	must(t, err)
	w.RotateAt = rotateAt
	return w
}

func denial(target string) Event {
	return Event{Run: "run", Op: "read", Target: target, Decision: Deny}
}

// add logs a denial for each word, as one run would.
func add(t *testing.T, path string, rotateAt int64, targets string) {
	t.Helper()
	w := open(t, path, rotateAt)
	for target := range strings.FieldsSeq(targets) {
		must(t, w.Append(denial(target)))
	}
	must(t, w.Close())
}

func events(t *testing.T, path string) (all []Event) {
	t.Helper()
	for record, err := range Read(path) {
		must(t, err)
		all = append(all, record.Event)
	}
	return all
}

// verified spells out an intact log: the target of each denial, and the op of any other event.
func verified(t *testing.T, path string) string {
	t.Helper()
	_, err := Verify(path)
	must(t, err)
	var words []string
	for _, e := range events(t, path) {
		if e.Decision != Deny {
			e.Target = string(e.Op)
		}
		words = append(words, e.Target)
	}
	return strings.Join(words, " ")
}

func content(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func rewrite(t *testing.T, path string, change func(string) string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(change(content(t, path))), 0o600))
}

func TestChain(t *testing.T) {
	path := newLog(t)
	add(t, path, DefaultRotateAt, "a b")
	add(t, path, DefaultRotateAt, "c")
	equal(t, verified(t, path), "a b c")
	previous := ""
	for i, e := range events(t, path) {
		equal(t, []any{e.Version, e.Seq, e.Prev, len(e.Sum), e.Time.Location()}, []any{1, uint64(i + 1), previous, 64, time.UTC})
		previous = e.Sum
	}
	chain, err := Verify(path)
	must(t, err)
	equal(t, chain, Chain{Events: 3, First: 1, Last: 3, Sum: previous})
	for key := range strings.FieldsSeq("v seq time host run agent uid pid exe op target decision rule hint guard prev") {
		equal(t, strings.Count(content(t, path), `"`+key+`":`), 3)
	}
}

func TestManyWriters(t *testing.T) {
	for _, rotateAt := range []int64{DefaultRotateAt, 4 << 10} {
		path := newLog(t)
		var group sync.WaitGroup
		var writers []*Writer
		for range 4 {
			writers = append(writers, open(t, path, rotateAt))
		}
		for id := range 12 {
			group.Go(func() {
				for n := range 40 {
					if err := writers[id%4].Append(Event{PID: id, Count: n, Decision: Deny}); err != nil {
						t.Error(err)
					}
				}
			})
		}
		group.Wait()
		for _, w := range writers {
			must(t, w.Close())
		}
		verified(t, path)
		next := make([]int, 12)
		for _, e := range events(t, path) {
			if e.Decision == Deny {
				equal(t, e.Count, next[e.PID])
				next[e.PID]++
			}
		}
		equal(t, next, slices.Repeat([]int{40}, 12))
	}
}

func TestRotation(t *testing.T) {
	path := newLog(t)
	add(t, path, 1, "a b c d")
	equal(t, verified(t, path), "a admin b admin c admin d")

	must(t, os.Remove(path+".000000000001"))
	chain, err := Verify(path)
	must(t, err)
	equal(t, []uint64{chain.First, chain.Last}, []uint64{2, 7})

	must(t, os.Rename(path, path+".000000000007")) // a crash halfway through a rotation
	add(t, path, DefaultRotateAt, "e")
	equal(t, verified(t, path), "admin b admin c admin d admin e")

	must(t, os.Remove(path+".000000000005"))
	if _, err = Verify(path); !strings.Contains(fmt.Sprint(err), "000000000007:1: event 6 stands where event 4 should") {
		t.Errorf("with a part missing from the middle: %v", err)
	}
}

func TestTornLastLine(t *testing.T) {
	for name, c := range map[string]struct {
		tear          func(string) string
		before, after string
	}{
		"cut short":       {func(s string) string { return s[:len(s)-20] }, "a", "a lost c"},
		"NUL-filled":      {func(s string) string { return s + strings.Repeat("\x00", 5000) }, "a b", "a b lost c"},
		"only a fragment": {func(s string) string { return s[:40] }, "", "lost c"},
		"only one byte":   {func(s string) string { return s[:1] }, "", "lost c"},
		"only NULs":       {func(string) string { return "\x00\x00" }, "", "lost c"},
		"no line end":     {strings.TrimSpace, "a b", "a b c"},
		"BOM and CRLF":    {func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") }, "a b", "a b c"},
	} {
		t.Run(name, func(t *testing.T) {
			path := newLog(t)
			add(t, path, DefaultRotateAt, "a b")
			rewrite(t, path, c.tear)
			equal(t, verified(t, path), c.before)
			add(t, path, DefaultRotateAt, "c")
			equal(t, verified(t, path), c.after)
		})
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	for _, text := range []string{"notes\n", "no line end", `{"name":"app"}`, strings.Repeat("x", 5<<20)} {
		path := filepath.Join(t.TempDir(), "notes")
		must(t, os.WriteFile(path, []byte(text), 0o600))
		w := open(t, path, 1)
		if err := w.Append(denial("a")); !errors.Is(err, errNotLog) || content(t, path) != text {
			t.Errorf("%.20q: got %v and %.40q", text, err, content(t, path))
		}
		must(t, w.Close())
	}
	if _, err := Open(t.TempDir()); err == nil {
		t.Error("a folder was opened as a log")
	}
	if _, err := Verify(newLog(t)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("verifying a missing log: %v", err)
	}
}

func TestVerifyFindsDamage(t *testing.T) {
	path, other := newLog(t), newLog(t)
	add(t, path, DefaultRotateAt, "a b c")
	add(t, other, DefaultRotateAt, "x y")
	l, foreign := strings.SplitAfter(content(t, path), "\n"), strings.SplitAfter(content(t, other), "\n")
	edit := strings.NewReplacer(`"deny"`, `"allow"`).Replace
	for name, c := range map[string]struct {
		log     string
		line    int
		problem string
	}{
		"edit":         {l[0] + edit(l[1]) + l[2], 2, "edited"},
		"edit of last": {l[0] + l[1] + edit(l[2]), 3, "edited"},
		"gap":          {l[0] + l[2], 2, "missing or out of order"},
		"reordering":   {l[0] + l[2] + l[1], 2, "missing or out of order"},
		"repeat":       {l[0] + l[1] + l[1], 3, "missing or out of order"},
		"head removed": {l[1] + l[2], 1, "missing or out of order"},
		"splice":       {l[0] + foreign[1], 2, "replaced"},
		"other text":   {l[0] + "hello\n" + l[1], 2, "not an audit event"},
	} {
		must(t, os.WriteFile(path, []byte(c.log), 0o600))
		chain, err := Verify(path)
		damage, ok := errors.AsType[*Damage](err)
		if !ok || damage.File != path || damage.Line != c.line || !strings.Contains(damage.Problem, c.problem) || chain.Events != c.line-1 {
			t.Errorf("%s: got %+v, %v", name, chain, err)
		}
	}
}

func TestReadGoesOnAfterDamage(t *testing.T) {
	for _, junk := range []string{"hello", strings.Repeat("x", 3*maxLine)} {
		path := newLog(t)
		add(t, path, DefaultRotateAt, "a b")
		rewrite(t, path, func(s string) string { return strings.Replace(s, "\n", "\n"+junk+"\n", 1) })
		var got []string
		for record, err := range Read(path) {
			if damage, ok := errors.AsType[*Damage](err); ok {
				record.Target, record.Number = "damage", damage.Line
			}
			got = append(got, record.Target+strconv.Itoa(record.Number))
		}
		equal(t, got, []string{"a1", "damage2", "b3"})
	}
}

func TestRotationWhileReading(t *testing.T) {
	path := newLog(t)
	add(t, path, 1, "a b")
	var got []uint64
	for record, err := range Read(path) {
		must(t, err)
		if got = append(got, record.Seq); record.Seq == 1 {
			add(t, path, 1, "c")
		}
	}
	equal(t, got, []uint64{1, 2, 3, 4, 5})
}

func TestAwkwardFields(t *testing.T) {
	path := newLog(t)
	w := open(t, path, DefaultRotateAt)
	huge := strings.Repeat("\x01", 2<<20) // JSON spends six bytes on each
	argv := []string{"sh", huge, "x", "y"}
	must(t, w.Append(Event{Target: "caf\xe9\n\x1b" + `,"sum":"0"}`}))
	must(t, w.Append(Event{Target: "a" + strings.Repeat("é", maxField)}))
	must(t, w.Append(Event{Agent: huge, Exe: huge, Target: huge, Rule: huge, Hint: huge, Detail: huge, Argv: argv}))
	must(t, w.Close())
	add(t, path, DefaultRotateAt, "after")
	verified(t, path)
	got := events(t, path)
	equal(t, got[0].Target, `caf\xe9`+"\n\x1b"+`,"sum":"0"}`)
	equal(t, strings.Trim(got[1].Target, "é"), "a"+strings.Repeat("é", maxField/2-1)+"…")
	equal(t, got[2].Argv[2:], []string{"… and 2 more"})
	equal(t, argv[2:], []string{"x", "y"})
	equal(t, got[3].Seq, 4)
}

func TestFilter(t *testing.T) {
	noon := time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	e := Event{Time: noon, Agent: "reviewer", Run: "01JHX", Op: "read", Decision: Deny}
	for filter, want := range map[Filter]bool{
		{}: true,
		{Agent: "reviewer", Run: "01J", Op: "read", Decision: Deny, Since: noon}: true,
		{Agent: "review"}: false, {Run: "JHX"}: false, {Op: Exit}: false, {Decision: Allow}: false, {Since: noon.Add(1)}: false,
	} {
		if filter.Match(e) != want {
			t.Errorf("%+v: want %v", filter, want)
		}
	}
}

func TestEventString(t *testing.T) {
	for want, e := range map[string]Event{
		"/ws: sh -c 'echo hi'":                 {Op: Start, Target: "/ws", Argv: []string{"sh", "-c", "echo hi"}},
		"/ws: exit, code 0":                    {Op: Exit, Target: "/ws", Status: "exit", ExitCode: new(0)},
		"/a, 2 more times by /bin/rm[7] (why)": {Op: "delete", Target: "/a", Count: 2, Exe: "/bin/rm", PID: 7, Rule: "why"},
	} {
		if got := e.String(); !strings.HasSuffix(got, want) {
			t.Errorf("%q does not end in %q", got, want)
		}
	}
}
