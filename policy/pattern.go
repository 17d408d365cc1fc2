package policy

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Pattern is a path or a glob. It covers what it matches and everything beneath.
// ~ is the home folder, and a relative pattern starts at the workspace.
type Pattern string

const (
	globCharacters = `*?[{\`
	escapable      = globCharacters + "]}"
	// maxGlobNames keeps a glob's positions within one progress word.
	maxGlobNames = 62
)

// UnmarshalText refuses patterns that could never match what their author meant.
func (p *Pattern) UnmarshalText(text []byte) error {
	*p = Pattern(text)
	return p.validate()
}

func (p Pattern) validate() error {
	written := string(p)
	_, names := p.split()
	switch {
	case strings.TrimSpace(written) == "":
		return errors.New(`a path is empty; write "." for the workspace`)
	case strings.ContainsRune(written, 0):
		return fmt.Errorf("%q holds a NUL byte; remove it", written)
	case written[0] == '$':
		return fmt.Errorf("%q: variables are not expanded; write ~ for the home folder, or the full path", written)
	case written[0] == '~' && written != "~" && written[1] != '/':
		return fmt.Errorf("%q: only ~/ is expanded; write the full path", written)
	case written[0] == '!':
		return fmt.Errorf("%q: a pattern cannot be negated; if the name really starts so, write ./%s", written, written)
	case slices.Contains(names, ".."):
		return fmt.Errorf("%q has .. after a wildcard; write the path without it", written)
	case len(names) > maxGlobNames:
		return fmt.Errorf("%q has more than %d names after its first wildcard", written, maxGlobNames)
	case slices.ContainsFunc(names, func(name string) bool { return !doublestar.ValidatePattern(name) }):
		return fmt.Errorf(`%q is not a valid glob; close each [ and { before the next /, or escape it with \`, written)
	}
	return nil
}

// split returns the folder before the first wildcard, and the glob beneath it.
func (p Pattern) split() (anchor string, names glob) {
	written := string(p)
	// An escaped character is no wildcard, and belongs to the folder without its backslash.
	var plain []byte
	cut, plainCut, wildcard := 0, 0, false
	for i := 0; i < len(written) && !wildcard; i++ {
		if written[i] == '\\' && i+1 < len(written) && strings.IndexByte(escapable, written[i+1]) >= 0 {
			i++
		} else if wildcard = strings.IndexByte(globCharacters, written[i]) >= 0; written[i] == '/' {
			cut, plainCut = i+1, len(plain)+1
		}
		plain = append(plain, written[i])
	}
	if !wildcard {
		return string(plain), nil
	}
	for name := range strings.SplitSeq(written[cut:], "/") {
		if name != "" && name != "." {
			names = append(names, name)
		}
	}
	for len(names) > 0 && names[len(names)-1] == "**" {
		names = names[:len(names)-1]
	}
	return string(plain[:plainCut]), names
}

// Anchor returns the path before the first wildcard.
func (p Pattern) Anchor() string {
	anchor, _ := p.split()
	return anchor
}

// Literal returns the pattern that matches the path and nothing else.
func Literal(path string) Pattern {
	var escaped []byte
	for _, b := range []byte(path) {
		if strings.IndexByte(escapable, b) >= 0 {
			escaped = append(escaped, '\\')
		}
		escaped = append(escaped, b)
	}
	return Pattern(escaped)
}

// glob is a pattern for each name of a path. "**" stands for any number of names.
type glob []string

// progress has a bit for each position that a glob may have reached. Two
// folders with the same progress have the same matches beneath them.
type progress uint64

func (g glob) complete(p progress) bool { return p&(1<<len(g)) != 0 }

// follow matches a relative path, stopping at the first complete match.
func (g glob) follow(relative string) progress {
	reached := g.skipStars(1)
	for relative != "" && reached != 0 && !g.complete(reached) {
		var name string
		name, relative, _ = strings.Cut(relative, "/")
		var next progress
		for i, want := range g {
			switch {
			case reached&(1<<i) == 0:
			case want == "**":
				next |= 1 << i
			// The literal comparison serves names such as "[id]".
			case want == name || strings.ContainsAny(want, globCharacters) && doublestar.MatchUnvalidated(want, name):
				next |= 2 << i
			}
		}
		reached = g.skipStars(next)
	}
	return reached
}

func (g glob) skipStars(p progress) progress {
	for i, want := range g {
		if want == "**" && p&(1<<i) != 0 {
			p |= 2 << i
		}
	}
	return p
}

// Within reports whether the clean path p is folder or lies beneath it.
func Within(p, folder string) bool {
	rest, ok := strings.CutPrefix(p, folder)
	return ok && folder != "" && (rest == "" || rest[0] == '/' || folder == "/")
}

// NamePattern matches the name of an environment variable, in any letter case.
type NamePattern string

// UnmarshalText refuses a malformed glob.
func (n *NamePattern) UnmarshalText(text []byte) error {
	*n = NamePattern(text)
	if _, err := path.Match(string(text), ""); err != nil {
		return fmt.Errorf("%q is not a valid glob; close each [", text)
	}
	return nil
}

func matchesName(patterns []NamePattern, name string) bool {
	return slices.ContainsFunc(patterns, func(p NamePattern) bool {
		matched, _ := path.Match(strings.ToUpper(string(p)), strings.ToUpper(name))
		return matched
	})
}
