package meter

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
	"enforce/policy"
)

// ForkBackstop bounds a fork bomb between two samples. The kernel counts all of
// a user's threads against this limit, so it leaves room for the whole machine's.
func ForkBackstop(pids policy.Count) (limit unix.Rlimit, err error) {
	const headroom = 1024
	var running, total uint64
	var load string
	averages, err := proc.ReadTable("/proc/loadavg")
	if err == nil {
		_, err = fmt.Sscanf(string(averages), "%s %s %s %d/%d", &load, &load, &load, &running, &total)
	}
	err = errors.Join(err, unix.Getrlimit(unix.RLIMIT_NPROC, &limit))
	bound := total + uint64(pids) + headroom
	return unix.Rlimit{Cur: min(limit.Cur, bound), Max: min(limit.Max, bound)}, err
}
