// Package bpf is the guard that decides in the kernel.
//
// The programs in c/ hook the kernel's security checks. One attachment serves
// every run: a task belongs to a run through storage that it inherits at fork,
// and each run's rules are a tree of names in a map. A refusal becomes an event
// in a ring buffer, which a collector reads.
//
// [Open] and a [Kernel] are the privileged side. A run's supervisor needs only
// [ShareOf] and its [Ticket].
package bpf

//go:generate go tool bpf2go -target amd64,arm64 -tags linux -type event -type op -type mark -type limit -type list -type cause -type target hooks c/hooks.c -- -Wall -Werror -mcpu=v3
//go:generate go tool bpf2go -target bpfel -tags linux -no-global-types reports c/reports.c -- -Wall -Werror -mcpu=v3
//go:generate go tool bpf2go -target bpfel -tags linux -no-global-types -type symbols symbols c/symbols.c -- -Wall -Werror -mcpu=v3
