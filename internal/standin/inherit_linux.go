package standin

import (
	"os"
	"path"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"enforce/internal/origin"
	"enforce/internal/proc"
	"enforce/policy"
)

// Descriptor is one that this process was started with, beyond the standard three.
type Descriptor struct {
	Number int
	// Request is what opening it now would take. Its Op is empty for a pipe or a
	// socket pair, which lead only to the process that set up the command.
	Request policy.Request
}

// Descriptors lists what a shell's <(...) or 3>file, or make's job server, left open for the command.
func Descriptors() []Descriptor {
	self := proc.PID(os.Getpid())
	var inherited []Descriptor
	for _, fd := range self.Descriptors() {
		// Go opens everything close-on-exec.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			target, _ := os.Readlink(self.Path("fd/" + strconv.Itoa(fd)))
			inherited = append(inherited, Descriptor{fd, requestFor(fd, target)})
		}
	}
	return inherited
}

func requestFor(fd int, target string) policy.Request {
	var stat unix.Stat_t
	flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	err := unix.Fstat(fd, &stat)
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFIFO || kind == unix.S_IFREG && stat.Nlink == 0 || kind == unix.S_IFSOCK && isPair(fd):
		return policy.Request{}
	case err != nil || !path.IsAbs(target):
		return policy.Request{Op: policy.Connect}
	case flags&unix.O_ACCMODE == unix.O_RDONLY:
		return policy.Request{Op: policy.Read, Path: target, Kind: origin.KindOf(stat.Mode)}
	}
	return policy.Request{Op: policy.Write, Path: target, Kind: origin.KindOf(stat.Mode)}
}

// isPair spots a socket from socketpair: neither end has a name.
func isPair(fd int) bool {
	unnamed := func(address unix.Sockaddr, _ error) bool {
		local, ok := address.(*unix.SockaddrUnix)
		return ok && (local.Name == "" || local.Name == "@")
	}
	return unnamed(unix.Getsockname(fd)) && unnamed(unix.Getpeername(fd))
}

// OpenFilesLimit returns the limit that this process was started with. Go raises
// it before main, and puts it back only when it is about to execute a program.
func OpenFilesLimit() (original unix.Rlimit, err error) {
	var raised unix.Rlimit
	if err = unix.Getrlimit(unix.RLIMIT_NOFILE, &raised); err != nil {
		return original, err
	}
	_ = syscall.Exec("", nil, nil) // fails, as there is no such file
	return original, unix.Prlimit(0, unix.RLIMIT_NOFILE, &raised, &original)
}
