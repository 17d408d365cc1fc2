package meter

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"enforce/internal/origin"
	"enforce/internal/proc"
)

// memoryFiles has the size of each file that is really memory: those from
// memfd_create and in /dev/shm. No process's own figures show them unless it maps them.
type memoryFiles map[[2]uint64]int64

func (m memoryFiles) addOpen(pid proc.PID) {
	for _, fd := range pid.Descriptors() {
		link := pid.Path("fd/" + strconv.Itoa(fd))
		target, _ := os.Readlink(link)
		if strings.HasPrefix(target, "/memfd:") || strings.HasPrefix(target, origin.SharedMemory+"/") && strings.HasSuffix(target, " (deleted)") {
			m.add(link, 0)
		}
	}
}

func (m memoryFiles) addNamed(entries []string) {
	for _, entry := range entries {
		_ = filepath.WalkDir(entry, func(name string, _ fs.DirEntry, _ error) error { // what has gone takes no memory
			m.add(name, unix.AT_SYMLINK_NOFOLLOW)
			return nil
		})
	}
}

func (m memoryFiles) add(name string, flags int) {
	const blockSize = 512
	var stat unix.Stat_t
	if unix.Fstatat(unix.AT_FDCWD, name, &stat, flags) == nil {
		m[[2]uint64{stat.Dev, stat.Ino}] = stat.Blocks * blockSize
	}
}

func (m memoryFiles) total() (bytes int64) {
	for _, size := range m {
		bytes += size
	}
	return bytes
}
