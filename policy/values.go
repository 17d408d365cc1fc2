package policy

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Mode is the starting point that the other rules adjust.
type Mode string

// The modes.
const (
	ReadOnly       Mode = "read-only"
	WorkspaceWrite Mode = "workspace-write"
	FullAccess     Mode = "danger-full-access"
)

// ReadScope is what a run may read without a rule.
type ReadScope string

// The read scopes.
const (
	ReadAll    ReadScope = "all"
	ReadSystem ReadScope = "system"
)

// GitLevel is how much of the workspace's repository a run may change.
type GitLevel string

// The git levels.
const (
	GitRead   GitLevel = "read"
	GitCommit GitLevel = "commit"
	GitWrite  GitLevel = "write"
)

// Inherit is how much of the caller's environment a run starts from.
type Inherit string

// The levels of inheritance.
const (
	InheritAll  Inherit = "all"
	InheritCore Inherit = "core"
	InheritNone Inherit = "none"
)

// AskPolicy says which operations wait for an answer.
type AskPolicy string

// AskNever refuses without asking.
const AskNever AskPolicy = "never"

// UnmarshalText accepts a mode's name in any letter case.
func (m *Mode) UnmarshalText(text []byte) error {
	return choose(m, text, ReadOnly, WorkspaceWrite, FullAccess)
}

// UnmarshalText accepts a scope's name in any letter case.
func (s *ReadScope) UnmarshalText(text []byte) error { return choose(s, text, ReadAll, ReadSystem) }

// UnmarshalText accepts a level's name in any letter case.
func (g *GitLevel) UnmarshalText(text []byte) error {
	return choose(g, text, GitRead, GitCommit, GitWrite)
}

// UnmarshalText accepts a level's name in any letter case.
func (i *Inherit) UnmarshalText(text []byte) error {
	return choose(i, text, InheritAll, InheritCore, InheritNone)
}

// UnmarshalText accepts a policy's name in any letter case.
func (a *AskPolicy) UnmarshalText(text []byte) error {
	return choose(a, text, "untrusted", "on-request", "granular", AskNever)
}

func choose[T ~string](value *T, text []byte, choices ...T) error {
	chosen := T(strings.ToLower(strings.TrimSpace(string(text))))
	if !slices.Contains(choices, chosen) {
		return fmt.Errorf("%q is not a choice; use %s", text, strings.ReplaceAll(strings.Trim(fmt.Sprint(choices), "[]"), " ", " or "))
	}
	*value = chosen
	return nil
}

// Limit names one of the [Limits].
type Limit string

// The limits that end a run.
const (
	CPULimit    Limit = "cpu"
	WallLimit   Limit = "wall"
	MemoryLimit Limit = "memory"
	PidsLimit   Limit = "pids"
	OutputLimit Limit = "output"
)

// Given returns each limit that is set, as a policy would write it.
func (l Limits) Given() map[Limit]string {
	given := map[Limit]string{
		CPULimit: l.CPU.String(), WallLimit: l.Wall.String(), MemoryLimit: l.Memory.String(),
		PidsLimit: strconv.Itoa(int(l.Pids)), OutputLimit: l.Output.String(),
	}
	maps.DeleteFunc(given, func(_ Limit, value string) bool { return value == "0" || value == "0s" })
	return given
}

// Duration is a span of time, written "500ms", "2s" or "1h30m". A bare number is seconds.
type Duration time.Duration

// UnmarshalText reads a positive duration.
func (d *Duration) UnmarshalText(text []byte) error {
	written := strings.ToLower(strings.ReplaceAll(string(text), " ", ""))
	if strings.Trim(written, "0123456789.") == "" {
		written += "s"
	}
	span, err := time.ParseDuration(written)
	if err != nil || span <= 0 {
		return fmt.Errorf("%q is not a time above zero; write it like 500ms, 2s or 10m", text)
	}
	*d = Duration(span)
	return nil
}

// MarshalText writes what UnmarshalText reads.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d Duration) String() string { return time.Duration(d).String() }

// Size is a number of bytes, written "256M" or "1.5GiB". Units are powers of 1024.
type Size int64

var sizeUnits = [...]string{"", "K", "M", "G", "T"}

// UnmarshalText reads a positive size.
func (s *Size) UnmarshalText(text []byte) error {
	written := strings.ToUpper(strings.ReplaceAll(string(text), " ", ""))
	unit := strings.TrimLeft(written, "0123456789._")
	number, err := strconv.ParseFloat(strings.ReplaceAll(strings.TrimSuffix(written, unit), "_", ""), 64)
	power := slices.Index(sizeUnits[:], strings.TrimSuffix(strings.TrimSuffix(unit, "B"), "I"))
	bytes := number * math.Pow(1024, float64(power))
	if err != nil || power < 0 || bytes < 1 || bytes > 1<<62 {
		return fmt.Errorf("%q is not a size above zero; write it like 512K, 256M or 2G", text)
	}
	*s = Size(bytes)
	return nil
}

// MarshalText writes what UnmarshalText reads.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

func (s Size) String() string {
	power := 0
	for ; s != 0 && s%1024 == 0 && power < len(sizeUnits)-1; power++ {
		s /= 1024
	}
	return strconv.FormatInt(int64(s), 10) + sizeUnits[power]
}

// Count is a number of processes and threads.
type Count int

// maxCount is the most that the kernel's pid space holds.
const maxCount = 1 << 22

// UnmarshalText reads a positive count.
func (c *Count) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(strings.ReplaceAll(strings.TrimSpace(string(text)), "_", ""))
	if err != nil || n < 1 || n > maxCount {
		return fmt.Errorf("%q is not a whole number from 1 to %d", text, maxCount)
	}
	*c = Count(n)
	return nil
}
