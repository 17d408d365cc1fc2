package meter

import (
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
)

// tree measures the processes beneath root through /proc.
type tree struct {
	root proc.PID
	// inMemory lists what the run has made in /dev/shm.
	inMemory func() []string
	// seenCPU is each living process's time at the last sample, and observed all the growth ever seen.
	seenCPU  map[proc.PID]time.Duration
	observed time.Duration
	// mappedFiles is the most file cache that one process had mapped.
	mappedFiles int64
}

type reading struct {
	cpu    time.Duration
	memory int64
	tasks  int
}

// measure takes one sample. Memory is worked out exactly only where it might be above peak.
func (t *tree) measure(peak int64, withMemory bool) (now reading) {
	// Parents are read before children, so that a child that ends meanwhile is missed, never counted twice.
	stat, _ := t.root.Stat()
	now.cpu = stat.ChildrenCPU
	seenCPU := make(map[proc.PID]time.Duration, len(t.seenCPU))
	var owners []proc.PID
	var mapped int64
	inFiles := memoryFiles{}
	for pid, stat := range t.root.Descendants() {
		own := pid.CPU()
		seenCPU[pid] = own
		t.observed += max(0, own-t.seenCPU[pid])
		now.cpu += own + stat.ChildrenCPU
		now.tasks += stat.Threads
		thread, status := livingThread(pid, stat)
		t.mappedFiles = max(t.mappedFiles, kilobytes(status, "RssFile"))
		if withMemory && !sharesMemory(pid, stat.Parent) {
			owners = append(owners, thread)
			now.memory += kilobytes(status, "RssAnon", "VmSwap")
			mapped += kilobytes(status, "RssShmem")
			inFiles.addOpen(thread)
		}
	}
	// The kernel drops the time of children whose parent ignores SIGCHLD. The growth that we saw keeps it.
	t.seenCPU, now.cpu = seenCPU, max(now.cpu, t.observed)
	if withMemory {
		inFiles.addNamed(t.inMemory())
	}
	if len(owners) > 1 && now.memory+max(mapped, inFiles.total()) > peak {
		// Processes share pages after a fork. Their proportional sizes count each page once.
		now.memory, mapped = 0, 0
		for _, pid := range owners {
			sizes, _ := proc.ReadTable(pid.Path("smaps_rollup"))
			now.memory += kilobytes(sizes, "Pss_Anon", "SwapPss")
			mapped += kilobytes(sizes, "Pss_Shmem")
		}
	}
	now.memory += max(mapped, inFiles.total()) // the files may be what is mapped
	return now
}

// livingThread finds a thread that shows the process's memory, which the first no longer does once it has ended.
func livingThread(pid proc.PID, stat proc.Stat) (proc.PID, proc.Table) {
	status, _ := pid.Status()
	if stat.Threads > 1 && status.Number("VmSize", 10) == 0 {
		for _, thread := range pid.Threads() {
			if status, _ = thread.Status(); status.Number("VmSize", 10) > 0 {
				return thread, status
			}
		}
	}
	return pid, status
}

// sharesMemory spots the child of a vfork.
func sharesMemory(a, b proc.PID) bool {
	const compareMemory = 1 // KCMP_VM
	order, _, errno := unix.Syscall(unix.SYS_KCMP, uintptr(a), uintptr(b), compareMemory)
	return errno == 0 && order == 0
}

func kilobytes(table proc.Table, names ...string) (bytes int64) {
	for _, name := range names {
		bytes += int64(table.Number(name, 10)) << 10
	}
	return bytes
}
