// Package proc reads what Linux tells about processes and cgroups in its small text files.
package proc

import (
	"bytes"
	"errors"
	"io/fs"
	"iter"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// PID is a process or a thread.
type PID int

// Path names a file in the process's folder.
func (p PID) Path(name string) string { return "/proc/" + strconv.Itoa(int(p)) + "/" + name }

// Table is a file with a name and a value on each line.
type Table []byte

// ReadTable is os.ReadFile without the five system calls that prepare a file for polling.
func ReadTable(path string) (Table, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	var chunk [4096]byte
	var data []byte
	for {
		n, err := unix.Read(fd, chunk[:])
		if n <= 0 {
			return data, err
		}
		data = append(data, chunk[:n]...)
	}
}

// Number returns the value of the line with that name, or 0.
func (t Table) Number(name string, base int) uint64 {
	for line := range bytes.Lines(t) {
		if rest, ok := bytes.CutPrefix(line, []byte(name)); ok && len(rest) > 0 && strings.IndexByte(": \t", rest[0]) >= 0 {
			value := bytes.TrimSuffix(bytes.Trim(rest, ": \t\n"), []byte(" kB"))
			n, _ := strconv.ParseUint(string(value), base, 64)
			return n
		}
	}
	return 0
}

// Fields returns the words of the line with that name.
func (t Table) Fields(name string) []string {
	for line := range bytes.Lines(t) {
		if rest, ok := bytes.CutPrefix(line, []byte(name+":")); ok {
			return strings.Fields(string(rest))
		}
	}
	return nil
}

// Status reads /proc/PID/status.
func (p PID) Status() (Table, error) { return ReadTable(p.Path("status")) }

// Stat is the part of /proc/PID/stat that enforce needs.
type Stat struct {
	Stopped  bool
	Parent   PID
	Group    int
	Terminal uint64 // the controlling terminal's device number, or 0
	Threads  int
	// ChildrenCPU is the time of the children that the process has waited for.
	ChildrenCPU time.Duration
	// Started is counted from boot. With the pid, it names a process for good.
	Started time.Duration
	Ended   bool
}

// tick is the unit of times in /proc, which is fixed for user space.
const tick = 10 * time.Millisecond

// SinceBoot is the time on the clock that processes' starts and the kernel's events go by.
func SinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // the clock exists
	return time.Duration(now.Nano())
}

// Stat reads /proc/PID/stat.
func (p PID) Stat() (Stat, error) {
	data, err := ReadTable(p.Path("stat"))
	if err != nil {
		return Stat{}, err
	}
	// The command's name comes before the other fields, and may hold anything.
	fields := bytes.Fields(data[bytes.LastIndexByte(data, ')')+1:])
	if len(fields) < 20 {
		return Stat{}, unix.ESRCH
	}
	field := func(number int) int {
		n, _ := strconv.Atoi(string(fields[number-3]))
		return n
	}
	return Stat{
		Stopped: fields[0][0] == 'T', Parent: PID(field(4)), Group: field(5), Terminal: uint64(uint32(field(7))), Threads: field(20),
		ChildrenCPU: time.Duration(field(16)+field(17)) * tick, Started: time.Duration(field(22)) * tick,
		Ended: fields[0][0] == 'Z' && field(20) <= 1,
	}, nil
}

// CPU returns the time that all threads of the process have run, or 0 if it is gone.
func (p PID) CPU() time.Duration {
	const schedulerClock = 2
	var now unix.Timespec
	if unix.ClockGettime(int32(^p<<3|schedulerClock), &now) != nil {
		return 0
	}
	return time.Duration(now.Nano())
}

// Beneath reports whether p descends from ancestor. The error is for a p that does not exist.
func (p PID) Beneath(ancestor PID) (bool, error) {
	for at := p; at > 1; {
		stat, err := at.Stat()
		switch {
		case err == nil && stat.Parent == ancestor:
			return true, nil
		case err == nil:
			at = stat.Parent
		case at != p && (errors.Is(err, unix.ESRCH) || errors.Is(unix.Kill(int(at), 0), unix.ESRCH)):
			at = p // a parent has just ended, so p has a new line of descent
		case errors.Is(unix.Kill(int(p), 0), unix.ESRCH):
			return false, unix.ESRCH
		default:
			return false, nil // hidden from us, so not ours
		}
	}
	return false, nil
}

// Descendants yields the processes beneath p, each before its children.
func (p PID) Descendants() iter.Seq2[PID, Stat] {
	return func(yield func(PID, Stat) bool) {
		seen := map[PID]bool{}
		for queue := p.children(1); len(queue) > 0; queue = queue[1:] {
			next := queue[0]
			stat, err := next.Stat()
			if err != nil || seen[next] {
				continue
			}
			if seen[next] = true; !yield(next, stat) {
				return
			}
			queue = append(queue, next.children(stat.Threads)...)
		}
	}
}

// children asks each thread, since a child is listed under the one that forked it.
func (p PID) children(threadCount int) []PID {
	threads := []PID{p}
	if threadCount > 1 {
		threads = p.Threads()
	}
	var children []PID
	for _, thread := range threads {
		list, _ := ReadTable(p.Path("task/" + strconv.Itoa(int(thread)) + "/children"))
		children = append(children, Numbers[PID](strings.Fields(string(list)))...)
	}
	return children
}

// All lists the processes of the machine.
func All() []PID { return Numbers[PID](names("/proc")) }

// Threads lists the process's threads, or nothing if it is gone.
func (p PID) Threads() []PID { return Numbers[PID](names(p.Path("task"))) }

// Descriptors lists the process's open descriptors, or nothing if it is gone.
func (p PID) Descriptors() []int { return Numbers[int](names(p.Path("fd"))) }

func names(folder string) []string {
	fd, err := unix.Open(folder, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var entries [4096]byte
	var all []string
	for {
		length, _ := unix.Getdents(fd, entries[:])
		if length <= 0 {
			return all
		}
		_, _, all = unix.ParseDirent(entries[:length], -1, all)
	}
}

// Numbers returns those of the words that are numbers.
func Numbers[T ~int](words []string) []T {
	var all []T
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			all = append(all, T(n))
		}
	}
	return all
}
