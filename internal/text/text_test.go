package text

import "testing"

func TestEscapes(t *testing.T) {
	for _, c := range []struct{ in, visible, valid, shell string }{
		{"", "", "", "''"},
		{"/a/b-1.txt", "/a/b-1.txt", "/a/b-1.txt", "/a/b-1.txt"},
		{"it's é\ufffd", "it's é\ufffd", "it's é\ufffd", "'it'\\''s é\ufffd'"},
		{"\x1b[2J\n", `\x1b[2J\x0a`, "\x1b[2J\n", `$'\x1b[2J\x0a'`},
		{"a\u202eb", `a\xe2\x80\xaeb`, "a\u202eb", `$'a\xe2\x80\xaeb'`},
		{"'\\\xe9", `'\\xe9`, `'\\xe9`, `$'\'\\\xe9'`},
	} {
		got, want := [3]string{Visible(c.in), Valid(c.in), Shell(c.in)}, [3]string{c.visible, c.valid, c.shell}
		if got != want {
			t.Errorf("%q: got %q, want %q", c.in, got, want)
		}
	}
}
