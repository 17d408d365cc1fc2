// Package text makes untrusted strings safe to show and to paste into a shell.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Visible spells out control characters and invalid bytes, so that a file name
// can neither drive a terminal nor fake a line.
func Visible(s string) string {
	return escape(s, strconv.IsGraphic)
}

// OneLine is Visible for a message whose lines, such as joined errors, belong together.
func OneLine(s string) string {
	return Visible(strings.ReplaceAll(s, "\n", "; "))
}

// Valid spells out invalid bytes only, which JSON would otherwise drop.
func Valid(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return escape(s, func(rune) bool { return true })
}

// Shell quotes s as one shell word, without raw control characters.
func Shell(s string) string {
	needsQuotes := func(r rune) bool {
		alphanumeric := r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9'
		return !alphanumeric && !strings.ContainsRune("/._-+:@,=%", r)
	}
	switch {
	case s != "" && !strings.ContainsFunc(s, needsQuotes):
		return s
	case Visible(s) == s:
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
	return "$'" + Visible(strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(s)) + "'"
}

func escape(s string, keep func(rune) bool) string {
	var out strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if keep(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			for _, b := range []byte(s[:size]) {
				fmt.Fprintf(&out, `\x%02x`, b)
			}
		}
		s = s[size:]
	}
	return out.String()
}

// Widen turns each byte into the character with its number, so that any bytes can pass as UTF-8.
func Widen(s string) string {
	wide := make([]byte, 0, len(s))
	for _, b := range []byte(s) {
		wide = utf8.AppendRune(wide, rune(b))
	}
	return string(wide)
}

// Narrow undoes Widen.
func Narrow(s string) string {
	narrow := make([]byte, 0, len(s))
	for _, r := range s {
		narrow = append(narrow, byte(r))
	}
	return string(narrow)
}
