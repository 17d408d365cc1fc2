// Package secret recognises secrets, to keep them out of runs, logs and messages.
package secret

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Mask stands where a secret was.
const Mask = "[redacted]"

// shortestValue keeps settings such as KEYTIMEOUT=1 from masking every "1".
const shortestValue = 6

// Name reports whether a variable, flag or header of that name is taken to hold a secret.
func Name(name string) bool {
	return containsAny(strings.ToLower(name), "key", "secret", "token", "password", "passwd", "passphrase", "credential")
}

// Variable reports whether an environment variable is taken to hold a secret.
func Variable(name, value string) bool { return Name(name) || urlPassword(value) != "" }

// urlPassword returns the password of the first URL in s that has one.
func urlPassword(s string) string {
	_, s, _ = strings.Cut(s, "://")
	for afterScheme := range strings.SplitSeq(s, "://") {
		if password := passwordOf(afterScheme); password != "" {
			return password
		}
	}
	return ""
}

func passwordOf(afterScheme string) string {
	user, rest, _ := strings.Cut(afterScheme, ":")
	rest, _, _ = strings.Cut(rest, " ")
	at := strings.LastIndexByte(rest, '@')
	if at < 0 || strings.ContainsAny(user, "/ ") {
		return ""
	}
	// In host:8080/@scope the colon starts a port.
	if port, _, hasPath := strings.Cut(rest[:at], "/"); hasPath && strings.Trim(port, "0123456789") == "" {
		return ""
	}
	return rest[:at]
}

// A Redactor masks the secrets of one environment, and text that has the shape of a secret.
type Redactor struct{ values []string }

// NewRedactor learns the secret values in the environments.
func NewRedactor(environments ...map[string]string) Redactor {
	var values []string
	for _, environment := range environments {
		for name, value := range environment {
			if Variable(name, value) && !namesPlace(name, value) {
				values = append(values, value, urlPassword(value))
			}
		}
	}
	values = slices.DeleteFunc(values, func(v string) bool { return len(v) < shortestValue })
	slices.SortFunc(values, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return Redactor{values}
}

// namesPlace spots variables like PASSWORD_STORE_DIR, whose value the log must be able to show.
func namesPlace(name, value string) bool {
	return strings.HasPrefix(value, "/") && containsAny(strings.ToLower(name), "dir", "file", "path", "home", "credentials")
}

// Values masks the known secret values in s.
func (r Redactor) Values(s string) string {
	for _, value := range r.values {
		s = strings.ReplaceAll(s, value, Mask)
	}
	return s
}

// Arguments masks known values, and whatever a command line marks as secret.
func (r Redactor) Arguments(argv []string) []string {
	masked := make([]string, len(argv))
	for i, argument := range argv {
		flag := ""
		if i > 0 && strings.HasPrefix(argv[i-1], "-") && !strings.ContainsAny(argv[i-1], "= ") {
			flag = argv[i-1]
		}
		if Name(flag) && !strings.HasPrefix(argument, "--") || (flag == "-u" || flag == "--user") && strings.Contains(argument, ":") {
			masked[i] = Mask
		} else {
			masked[i] = maskShapes(r.Values(argument))
		}
	}
	return masked
}

// shapes each keep their first group and mask the rest. They compile on first
// use, since most command lines never need them and start-up time counts.
var shapes = sync.OnceValue(func() []*regexp.Regexp {
	const (
		name  = `(?:key|secret|token|passw(?:or)?d|passphrase|credential)[\w.-]*`
		value = `(?:"[^"]*"|'[^']*'|[^\s"']+)`
	)
	return []*regexp.Regexp{
		regexp.MustCompile(`(?is)^([\w.-]*` + name + `=).+`),
		regexp.MustCompile(`(?i)((?:authorization|cookie)["']?\s*[:=]\s*["']?)[^"'\n]+`),
		regexp.MustCompile(`(?i)(` + name + `["']?\s*[:=]\s*|(?:^|\s)--?[\w-]*` + name + `\s+|bearer\s+)` + value),
		regexp.MustCompile(`((?:^|\s)(?:-u\s*|--user[\s=]+)["']?[^\s:]+:)[^\s"']+`),
		regexp.MustCompile(`(://)[^\s/@]{20,}@`),
		regexp.MustCompile(`(^|\W)(?:gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|AKIA)[\w-]{16,}`),
	}
})

func maskShapes(s string) string {
	pieces := strings.Split(s, "://")
	for i := 1; i < len(pieces); i++ {
		if password := passwordOf(pieces[i]); password != "" {
			pieces[i] = strings.Replace(pieces[i], ":"+password+"@", ":"+Mask+"@", 1)
		}
	}
	s = strings.Join(pieces, "://")
	if !Name(s) && !containsAny(strings.ToLower(s), "authorization", "cookie", "bearer", "-u", "://",
		"ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "sk-", "xox", "akia") {
		return s
	}
	for _, shape := range shapes() {
		s = shape.ReplaceAllString(s, "${1}"+Mask)
	}
	return s
}

func containsAny(s string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(s, word) })
}
