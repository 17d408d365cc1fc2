package broker

import (
	"math/rand/v2"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// verdict is what a seccomp filter returns.
type verdict uint32

const (
	allow  verdict = unix.SECCOMP_RET_ALLOW
	notify verdict = unix.SECCOMP_RET_USER_NOTIF
)

func fail(errno unix.Errno) verdict { return unix.SECCOMP_RET_ERRNO | verdict(errno) }

// Offsets in struct seccomp_data, on a little-endian machine.
const (
	numberOffset    = 0
	archOffset      = 4
	argumentsOffset = 16

	// foreignNumbers start where amd64 marks the calls of its x32 interface.
	foreignNumbers = 0x40000000
)

// condition holds when a 32-bit word, under the mask, has the value.
type condition struct{ offset, mask, value uint32 }

const wholeWord = ^uint32(0)

func masked(argument int, mask, value uint32) condition {
	return condition{argumentsOffset + 8*uint32(argument), mask, value}
}

// equals compares an argument of C type int. The kernel ignores its upper half, so we must too.
func equals(argument int, value uint32) condition { return masked(argument, wholeWord, value) }

// wide compares all 64 bits of an argument.
func wide(argument int, value uint64) []condition {
	low := equals(argument, uint32(value))
	return []condition{low, {low.offset + 4, wholeWord, uint32(value >> 32)}}
}

// filterCase gives its verdict when all its conditions hold.
type filterCase struct {
	verdict    verdict
	conditions []condition
}

func when(v verdict, conditions ...condition) filterCase { return filterCase{v, conditions} }

func (c filterCase) equal(other filterCase) bool {
	return c.verdict == other.verdict && slices.Equal(c.conditions, other.conditions)
}

type program = []unix.SockFilter

// span is the system calls from first up to the next span, which are treated alike.
type span struct {
	first uint32
	cases []filterCase
}

// Filter is the seccomp program that sends a run's calls to its broker.
type Filter struct {
	Program []unix.SockFilter
	// Pass lets the first execve through unanswered. No run can learn it, and
	// one that did could only keep a refusal by Landlock out of the log.
	Pass uint64
}

var filters [duties]struct {
	sync.Once
	Filter
}

// Filter returns the one filter that serves every run with this duty.
func (d Duty) Filter() Filter {
	f := &filters[d]
	f.Do(func() {
		f.Pass = rand.Uint64()
		f.Program = compile(handlers().cut(d), f.Pass)
	})
	return f.Filter
}

func compile(calls *table, pass uint64) program {
	spans := make([]span, 0, 128)
	add := func(first int, cases ...filterCase) {
		if len(spans) == 0 || !slices.EqualFunc(spans[len(spans)-1].cases, cases, filterCase.equal) {
			spans = append(spans, span{uint32(first), cases})
		}
	}
	allowed := []filterCase{when(allow)}
	for number := range calls {
		switch h := &calls[number]; {
		case h.handle == nil && h.cases == nil:
			add(number, allowed...)
		case number == unix.SYS_EXECVE:
			add(number, when(allow, wide(3, pass)...))
		default:
			add(number, h.cases...)
		}
	}
	add(len(calls), absent.cases...)
	add(foreignNumbers)
	add(2*foreignNumbers, absent.cases...) // negative: a tracer has cancelled the call
	code := append(make(program, 0, 512), load(archOffset), jump(unix.BPF_JEQ, nativeArch, 1), give(notify), load(numberOffset))
	return appendSearch(code, spans)
}

// appendSearch picks a span by halving.
func appendSearch(code program, spans []span) program {
	if len(spans) == 1 {
		return appendCases(code, spans[0].cases)
	}
	middle, fork := len(spans)/2, len(code)
	code = appendSearch(append(code, unix.SockFilter{}), spans[:middle])
	below := len(code) - fork - 1
	code[fork] = jump(unix.BPF_JGE, spans[middle].first, below)
	if below > 0xff { // too far for a conditional jump
		code[fork].Jt, code[fork].Jf = 0, 1
		code = slices.Insert(code, fork+1, jump(unix.BPF_JA, uint32(below), 0))
	}
	return appendSearch(code, spans[middle:])
}

// appendCases tries the cases in order, and notifies if none holds.
func appendCases(code program, cases []filterCase) program {
	loaded := wholeWord // the offset of the word that the accumulator holds, if known
	for _, next := range cases {
		start := len(code)
		for _, test := range next.conditions {
			if test.offset != loaded {
				code = append(code, load(test.offset))
			}
			if loaded = test.offset; test.mask != wholeWord {
				code, loaded = append(code, unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: test.mask}), wholeWord
			}
			code = append(code, jump(unix.BPF_JEQ, test.value, 0))
		}
		if code = append(code, give(next.verdict)); len(next.conditions) == 0 {
			return code
		}
		for at := start; at < len(code); at++ { // each failed test leads to the next case
			if code[at].Code == unix.BPF_JMP|unix.BPF_JEQ|unix.BPF_K {
				code[at].Jf = uint8(len(code) - at - 1)
			}
		}
		if len(next.conditions) > 1 {
			loaded = wholeWord
		}
	}
	return append(code, give(notify))
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func jump(test uint16, value uint32, ifTrue int) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(ifTrue)}
}

func give(v verdict) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: uint32(v)}
}
