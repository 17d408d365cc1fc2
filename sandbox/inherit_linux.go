package sandbox

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"enforce/internal/refusal"
	"enforce/internal/standin"
	"enforce/internal/warden"
)

// inherit gives the command what it would have had from our own parent. A
// descriptor left open by accident must not lead past the policy.
func (r *run) inherit(command *warden.Command) error {
	for _, descriptor := range standin.Descriptors() {
		// A saved copy of a standard stream, as from 3>&1, leads nowhere new.
		if request := descriptor.Request; request.Op != "" && !sameFile(descriptor.Number, 0, 1, 2) {
			if r.report != nil && sameFile(descriptor.Number, int(r.report.Fd())) {
				continue // it was meant for us
			}
			if d := r.rules.Decide(request, r.origins); !d.Allowed {
				target := cmp.Or(request.Path, fmt.Sprintf("descriptor %d", descriptor.Number))
				d.Rule += fmt.Sprintf("; inherited descriptor %d was closed", descriptor.Number)
				r.journal.Denied(refusal.Denial{Op: request.Op, Target: target, Decision: d, Probe: request.Path == ""})
				continue
			}
		}
		command.Files[descriptor.Number] = descriptor.Number
	}
	limit, err := standin.OpenFilesLimit()
	command.Rlimits[unix.RLIMIT_NOFILE] = limit
	return err
}

func sameFile(fd int, others ...int) bool {
	var one, other unix.Stat_t
	return unix.Fstat(fd, &one) == nil && slices.ContainsFunc(others, func(fd int) bool {
		return unix.Fstat(fd, &other) == nil && one.Dev == other.Dev && one.Ino == other.Ino
	})
}
