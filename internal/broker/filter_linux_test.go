package broker

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// evaluator runs the compiled filter on an independent BPF machine.
func evaluator(t *testing.T, duty Duty) func(arch, number uint32, args [6]uint64) verdict {
	var instructions []bpf.Instruction
	for _, raw := range duty.Filter().Program {
		instructions = append(instructions, bpf.RawInstruction{Op: raw.Code, Jt: raw.Jt, Jf: raw.Jf, K: raw.K}.Disassemble())
	}
	machine, err := bpf.NewVM(instructions)
	if err != nil {
		t.Fatal(err)
	}
	return func(arch, number uint32, args [6]uint64) verdict {
		words := []uint32{number, arch, 0, 0}
		for _, argument := range args {
			words = append(words, uint32(argument), uint32(argument>>32))
		}
		data, _ := binary.Append(nil, binary.BigEndian, words) // the machine loads words as a packet holds them
		result, err := machine.Run(data)
		if err != nil {
			t.Fatal(err)
		}
		return verdict(result)
	}
}

func (h handling) verdictFor(args [6]uint64) verdict {
	if h.handle == nil && h.cases == nil {
		return allow
	}
next:
	for _, c := range h.cases {
		for _, test := range c.conditions {
			at := test.offset - argumentsOffset
			if uint32(args[at/8]>>(at%8*8))&test.mask != test.value {
				continue next
			}
		}
		return c.verdict
	}
	return notify
}

func TestTheFilterDoesWhatTheTableSays(t *testing.T) {
	for duty := range duties {
		checkFilter(t, duty)
	}
}

func checkFilter(t *testing.T, duty Duty) {
	run, random := evaluator(t, duty), rand.New(rand.NewPCG(1, 2))
	for number, h := range handlers().cut(duty) {
		values := []uint64{0, 1, 1 << 32}
		for _, c := range h.cases {
			for _, test := range c.conditions {
				values = append(values, uint64(test.value), uint64(test.value)|1<<32)
			}
		}
		for range 100 * len(values) {
			var args [6]uint64
			for i := range args {
				args[i] = values[random.IntN(len(values))]
			}
			got := run(nativeArch, uint32(number), args)
			if want := h.verdictFor(args); got != want || got == notify && h.handle == nil {
				t.Fatalf("call %d with %x: %x, want %x", number, args, got, want)
			}
		}
	}
}

func TestTheFilterAtItsEdges(t *testing.T) {
	run := evaluator(t, Alone)
	for name, test := range map[string]struct {
		arch, number uint32
		args         [6]uint64
		want         verdict
	}{
		"another architecture":        {unix.AUDIT_ARCH_I386, unix.SYS_READ, [6]uint64{}, notify},
		"x32":                         {nativeArch, foreignNumbers + unix.SYS_READ, [6]uint64{}, notify},
		"a future call":               {nativeArch, lastKnown + 1, [6]uint64{}, fail(unix.ENOSYS)},
		"the first execve":            {nativeArch, unix.SYS_EXECVE, [6]uint64{3: Alone.Filter().Pass}, allow},
		"half of its pass":            {nativeArch, unix.SYS_EXECVE, [6]uint64{3: Alone.Filter().Pass ^ 1<<40}, notify},
		"TIOCSTI with high bits":      {nativeArch, unix.SYS_IOCTL, [6]uint64{1: unix.TIOCSTI | 1<<32}, notify},
		"an address in the high half": {nativeArch, unix.SYS_SENDTO, [6]uint64{4: 1 << 32}, notify},
		"a TCP socket for IPv6":       {nativeArch, unix.SYS_SOCKET, [6]uint64{unix.AF_INET6, unix.SOCK_STREAM | unix.SOCK_CLOEXEC}, allow},
		"TCP keep-alive":              {nativeArch, unix.SYS_SETSOCKOPT, [6]uint64{1: unix.IPPROTO_TCP, 2: unix.TCP_KEEPIDLE}, allow},
		"source routing":              {nativeArch, unix.SYS_SETSOCKOPT, [6]uint64{1: unix.IPPROTO_IP, 2: unix.IP_OPTIONS}, notify},
		"a packet socket":             {nativeArch, unix.SYS_SOCKET, [6]uint64{unix.AF_PACKET, unix.SOCK_DGRAM}, notify},
	} {
		if got := run(test.arch, test.number, test.args); got != test.want {
			t.Errorf("%s: %x, want %x", name, got, test.want)
		}
	}
}
