// Package secret recognises secrets, to keep them out of runs, logs and messages.
package secret

import (
	"cmp"
	"path"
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
func Variable(name, value string) bool {
	return Name(name) || urlPassword(value) != "" || containsAny(strings.ToLower(value), "?password=", "&password=", ";password=", " password=")
}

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

// Secrets returns the values that are short enough to be part of a path.
func (r Redactor) Secrets() []string {
	const longestPath = 4096
	return slices.DeleteFunc(slices.Clone(r.values), func(v string) bool { return len(v) > longestPath })
}

// RedactorOf is the Redactor whose Secrets these are.
func RedactorOf(secrets []string) Redactor {
	return Redactor{slices.DeleteFunc(secrets, func(v string) bool { return len(v) < shortestValue })}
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
		switch {
		case marked(argv[:i], argument):
			masked[i] = Mask
		case strings.HasPrefix(argument, "-p") && argument != "-p" && takesPassword(argv[:i]):
			masked[i] = "-p" + Mask
		default:
			masked[i] = maskShapes(r.Values(argument))
		}
	}
	return masked
}

// marked reports whether the flag before an argument says that it is a secret.
func marked(before []string, argument string) bool {
	if len(before) == 0 {
		return false
	}
	flag := strings.ToLower(before[len(before)-1])
	switch {
	case !strings.HasPrefix(flag, "-") || strings.ContainsAny(flag, "= ") || strings.HasPrefix(argument, "--"):
		return false
	case flag == "-u" || flag == "--user" || flag == "--proxy-user" || flag == "--auth":
		return strings.Contains(argument, ":") && strings.Trim(argument, "0123456789:") != "" // not UID:GID
	case flag == "-p":
		return slices.Contains(before, "login") || len(before) > 1 && path.Base(before[len(before)-2]) == "sshpass"
	}
	lastWord := flag[strings.LastIndexByte(flag, '-')+1:]
	return lastWord == "pass" || lastWord == "bearer" || Name(flag) && lastWord != "file" && lastWord != "stdin"
}

// takesPassword spots the programs that read -pPASSWORD.
func takesPassword(before []string) bool {
	if len(before) > 0 && path.Base(before[len(before)-1]) == "sshpass" {
		return true
	}
	return slices.ContainsFunc(before[:min(len(before), programWithin)], func(word string) bool {
		return strings.HasPrefix(path.Base(word), "mysql") || strings.HasPrefix(path.Base(word), "mariadb")
	})
}

// programWithin is how far into a command line a program may stand, behind wrappers such as env or docker exec.
const programWithin = 16

// shapes each keep their groups and mask the rest. They compile on first
// use, since most command lines never need them and start-up time counts.
var shapes = sync.OnceValue(func() []*regexp.Regexp {
	const (
		name  = `(?:(?:key|secret|token|passw(?:or)?d|passphrase|credential)[\w.-]*|[_-]pass|_pwd)`
		value = `(?:\\".*?\\"|"[^"]*"|'[^']*'|[^\s"']+)`
	)
	return []*regexp.Regexp{
		regexp.MustCompile(`(?is)^([\w.-]*` + name + `=).+`),
		regexp.MustCompile(`(?i)((?:authorization|cookie)["']?\s*[:=]\s*["']?)[^"'\n]+`),
		regexp.MustCompile(`(?i)(` + name + `\\?["']?\s*[:=]\s*|(?:^|\s)--?[\w-]*` + name + `\s+|bearer\s+)` + value),
		regexp.MustCompile(`((?:^|\s)(?:-u\s*|--user[\s=]+)["']?[^\s:]+:)[^\s"']+`),
		regexp.MustCompile(`(\b(?:mysql|mariadb)[^;&|\n]*?\s-p|\bsshpass\s+-p\s*|\blogin\s(?:[^;&|\n]*?\s)?-p\s+)` + value),
		regexp.MustCompile(`(://)[^\s/@]{20,}(@)`),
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
		"pass", "_pwd", "mysql", "mariadb", "login ",
		"ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "sk-", "xox", "akia") {
		return s
	}
	for _, shape := range shapes() {
		s = shape.ReplaceAllString(s, "${1}"+Mask+"${2}")
	}
	return s
}

func containsAny(s string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(s, word) })
}
