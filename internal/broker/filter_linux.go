package broker

import (
	"maps"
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

type program = []unix.SockFilter

// span is the system calls from first up to the next span, which share their code.
type span struct {
	first uint32
	code  program
}

// Filter is the seccomp program that sends a run's calls to its broker.
type Filter struct {
	Program []unix.SockFilter
	// Pass lets the first execve through unanswered. No run can learn it, and
	// one that did could only keep a refusal by Landlock out of the log.
	Pass uint64
}

// SharedFilter returns the one filter that serves every run.
var SharedFilter = sync.OnceValue(func() Filter {
	pass := rand.Uint64()
	return Filter{compile(handlers(), pass), pass}
})

func compile(table map[int32]handling, pass uint64) program {
	allowed := assemble(when(allow))
	spans := append(make([]span, 0, len(table)), span{0, allowed})
	add := func(first uint32, code program) {
		if spans[len(spans)-1].first == first {
			spans = spans[:len(spans)-1]
		}
		if len(spans) == 0 || !slices.Equal(spans[len(spans)-1].code, code) {
			spans = append(spans, span{first, code})
		}
	}
	for _, number := range slices.Sorted(maps.Keys(table)) {
		cases := table[number].cases
		if number == unix.SYS_EXECVE {
			cases = []filterCase{when(allow, wide(3, pass)...)}
		}
		add(uint32(number), assemble(cases...))
		add(uint32(number)+1, allowed)
	}
	add(lastKnown+1, assemble(when(fail(unix.ENOSYS))))
	add(foreignNumbers, assemble())
	add(2*foreignNumbers, assemble(when(fail(unix.ENOSYS)))) // negative: a tracer has cancelled the call
	code := append(make(program, 0, 512), load(archOffset), jump(unix.BPF_JEQ, nativeArch, 1, 0), give(notify), load(numberOffset))
	return appendSearch(code, spans)
}

// appendSearch picks a span by halving.
func appendSearch(code program, spans []span) program {
	if len(spans) == 1 {
		return append(code, spans[0].code...)
	}
	middle, fork := len(spans)/2, len(code)
	code = appendSearch(append(code, unix.SockFilter{}), spans[:middle])
	below := len(code) - fork - 1
	code[fork] = jump(unix.BPF_JGE, spans[middle].first, below, 0)
	if below > 0xff { // too far for a conditional jump
		code[fork].Jt, code[fork].Jf = 0, 1
		code = slices.Insert(code, fork+1, jump(unix.BPF_JA, uint32(below), 0, 0))
	}
	return appendSearch(code, spans[middle:])
}

// assemble tries the cases in order, and notifies if none holds.
func assemble(cases ...filterCase) program {
	var code program
	loaded := wholeWord // the offset that the accumulator holds, if known
	for _, next := range cases {
		if len(next.conditions) == 0 {
			return append(code, give(next.verdict))
		}
		block := program{give(next.verdict)}
		for i, test := range slices.Backward(next.conditions) {
			steps := program{load(test.offset)}
			if i == 0 && test.offset == loaded {
				steps = nil
			}
			if test.mask != wholeWord {
				steps = append(steps, unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: test.mask})
			}
			block = slices.Concat(steps, program{jump(unix.BPF_JEQ, test.value, 0, len(block))}, block)
		}
		code, loaded = append(code, block...), wholeWord
		if first := next.conditions[0]; len(next.conditions) == 1 && first.mask == wholeWord {
			loaded = first.offset
		}
	}
	return append(code, give(notify))
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func jump(test uint16, value uint32, ifTrue, ifFalse int) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(ifTrue), Jf: uint8(ifFalse)}
}

func give(v verdict) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: uint32(v)}
}
