// Package audit writes, reads and verifies the log of what runs did.
//
// The log is JSON Lines. Each line carries its own checksum and that of the
// line before, so that an edit, a gap or a reordering shows.
package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"enforce/internal/text"
)

// Version is the format that this package writes.
const Version = 1

// Op is what an event is about. A refused operation has the name that the policy gives it.
type Op string

// The events that are not operations of the command.
const (
	Start Op = "start"
	Exit  Op = "exit"
	Limit Op = "limit"
	Admin Op = "admin"
	Lost  Op = "lost"
)

// Ops lists every Op of the format.
var Ops = []Op{
	Start, Exit, Limit, "read", "write", "create", "delete", "rename", "truncate", "link", "metadata", "exec",
	"connect", "listen", "dns", "http", "signal", "syscall", "check", "approval", Admin, Lost,
}

// Decision is what became of an operation.
type Decision string

// The decisions.
const (
	Allow  Decision = "allow"
	Deny   Decision = "deny"
	DryRun Decision = "dry-run"
)

// Event is one line of the log. A [Writer] sets Version, Seq, Host, Prev and Sum, and Time unless it is given.
type Event struct {
	Version  int       `json:"v"`
	Seq      uint64    `json:"seq"`
	Time     time.Time `json:"time"`
	Host     string    `json:"host"`
	Run      string    `json:"run"`
	Agent    string    `json:"agent"`
	UID      int       `json:"uid"`
	PID      int       `json:"pid"`
	Exe      string    `json:"exe"`
	Op       Op        `json:"op"`
	Target   string    `json:"target"`
	Decision Decision  `json:"decision"`
	Rule     string    `json:"rule"`
	Hint     string    `json:"hint"`
	Guard    string    `json:"guard"`
	Count    int       `json:"count,omitempty"`
	Argv     []string  `json:"argv,omitempty"`
	Status   string    `json:"status,omitempty"`
	ExitCode *int      `json:"exit_code,omitempty"`
	Detail   string    `json:"detail,omitempty"`
	Prev     string    `json:"prev"`
	Sum      string    `json:"sum,omitempty"`
}

// String is the event on one line, for people. It may hold control characters.
func (e Event) String() string {
	line := fmt.Sprintf("%s %s %s %-5s %-8s %s", e.Time.Local().Format(time.DateTime), e.Run, e.Agent, e.Decision, e.Op, e.Target)
	switch {
	case e.Op == Start:
		words := make([]string, len(e.Argv))
		for i, word := range e.Argv {
			words[i] = text.Shell(word)
		}
		return line + ": " + strings.Join(words, " ")
	case e.ExitCode != nil:
		return fmt.Sprintf("%s: %s, code %d", line, e.Status, *e.ExitCode)
	case e.Op == Lost && e.Count > 0:
		return fmt.Sprintf("%s: %d events (%s)", line, e.Count, e.Rule)
	case e.Count > 0:
		line += fmt.Sprintf(", %d more times", e.Count)
	}
	return fmt.Sprintf("%s by %s[%d] (%s)", line, e.Exe, e.PID, e.Rule)
}

const (
	// maxLine bounds what readers hold. Writers stay below it by cutting long texts.
	maxLine  = 1 << 20
	maxField = 16 << 10
	maxArgv  = 64 << 10

	linePrefix = `{"v":1,"seq":`
	sumPrefix  = `,"sum":"`
	sumSuffix  = `"}`
)

// LostEvents returns the event that stands for so many others, which are gone for that reason.
func LostEvents(count int, reason string) Event {
	return Event{Op: Lost, Decision: Deny, Count: count, Rule: reason}
}

// Denials returns how many refused operations the event stands for.
func (e Event) Denials() int {
	switch {
	case e.Decision != Deny || e.Op == Limit:
		return 0
	case e.Op == Lost:
		return e.Count
	}
	return max(e.Count, 1)
}

// Fitted returns the event as the log holds it: with long texts cut, and all of them valid UTF-8.
func (e Event) Fitted() Event {
	for _, field := range []*string{&e.Agent, &e.Exe, &e.Target, &e.Rule, &e.Hint, &e.Status, &e.Detail} {
		*field = cut(*field, maxField)
	}
	e.Argv = cutArguments(e.Argv)
	return e
}

// encode returns the event's line, with its checksum and line end.
func (e Event) encode() (line []byte, sum string, err error) {
	e = e.Fitted()
	e.Sum = ""
	body, err := json.Marshal(e)
	if err != nil {
		return nil, "", err
	}
	body = body[:len(body)-1]
	sum = checksum(body)
	return append(body, sumPrefix+sum+sumSuffix+"\n"...), sum, nil
}

func cut(s string, limit int) string {
	if len(s) > limit {
		end := limit
		for end > max(0, limit-utf8.UTFMax) && !utf8.RuneStart(s[end]) {
			end--
		}
		s = s[:end] + "…"
	}
	return text.Valid(s)
}

func cutArguments(argv []string) []string {
	argv = slices.Clone(argv)
	room := maxArgv
	for i, argument := range argv {
		if room <= 0 {
			return append(argv[:i], fmt.Sprintf("… and %d more", len(argv)-i))
		}
		argv[i] = cut(argument, room)
		room -= len(argument) + 1
	}
	return argv
}

func checksum(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}

var errNotEvent = errors.New("not an audit event")

func decode(line []byte) (Event, error) {
	var e Event
	if err := json.Unmarshal(line, &e); err != nil || e.Version < 1 || e.Sum == "" {
		return Event{}, errNotEvent
	}
	return e, nil
}

// link is what the next event needs of a line.
type link struct {
	seq uint64
	sum string
}

// linkOf reads the two ends of a line. Decoding all of it would slow every start.
func linkOf(line []byte) (link, bool) {
	rest, starts := bytes.CutPrefix(line, []byte(linePrefix))
	number, rest, _ := bytes.Cut(rest, []byte(","))
	_, sum, _ := bytes.Cut(rest, []byte(sumPrefix))
	sum, ends := bytes.CutSuffix(sum, []byte(sumSuffix))
	seq, err := strconv.ParseUint(string(number), 10, 64)
	return link{seq, string(sum)}, starts && ends && err == nil
}

// intact reports whether a line still has the checksum that it was written with.
func intact(line []byte, sum string) bool {
	body, ok := bytes.CutSuffix(line, []byte(sumPrefix+sum+sumSuffix))
	return ok && checksum(body) == sum
}

// trim removes what an editor adds around a line.
func trim(line []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
}
