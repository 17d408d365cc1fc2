package bpf

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// facts are what must be known of the kernel before hooks are attached to it.
type facts struct {
	symbolsSymbols
	build        string // as uname -v prints it
	major, minor int
}

func readFacts(types *btf.Cache) (f facts, err error) {
	var system unix.Utsname
	var loaded symbolsObjects
	if err = errors.Join(unix.Uname(&system), loadSymbolsObjects(&loaded, &ebpf.CollectionOptions{Cache: types})); err != nil {
		return f, err
	}
	defer loaded.Close()
	f.build = unix.ByteSliceToString(system.Version[:])
	if _, err = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &f.major, &f.minor); err == nil {
		_, err = loaded.ReadSymbols.Run(&ebpf.RunOptions{Context: f.symbolsSymbols, ContextOut: &f.symbolsSymbols})
	}
	return f, err
}

// preempts reports whether the kernel may switch tasks in the middle of a program. In doubt, it does.
func (f facts) preempts() bool {
	const none, voluntary = 0, 1
	if strings.Contains(f.build, "PREEMPT_DYNAMIC") {
		return f.Preemption != none && f.Preemption != voluntary
	}
	return strings.Contains(f.build, "PREEMPT")
}

// admit refuses an entry at which the hooks could fail open.
//
// To stop recursion, the kernel skips a program that is already running on the
// same processor, and a skipped hook allows. A preempted task counts as running
// it. From Linux 6.2, lsm/ programs are never skipped.
func (f facts) admit(entry Entry) error {
	neverSkipped := entry == LSM && (f.major > 6 || f.major == 6 && f.minor >= 2)
	switch {
	case f.LandlockOffset < 0:
		return errors.New("the kernel does not say where Landlock's data lies; it needs CONFIG_KALLSYMS_ALL, and kernel.kptr_restrict below 2")
	case f.preempts() && !neverSkipped:
		return errors.New("a kernel that preempts itself can skip these hooks; boot Linux 6.2 or later with bpf in its lsm= list, or with preempt=voluntary")
	}
	return nil
}
