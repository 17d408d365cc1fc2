package main

import (
	"log"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// inContainer executes its arguments after the first, with the calls refused that a container's filter refuses.
// The first argument is "default" or "ptrace", as with Docker's --cap-add SYS_PTRACE.
func inContainer() {
	refused := []uint32{unix.SYS_UNSHARE, unix.SYS_CLONE3}
	if os.Args[1] == "default" {
		refused = append(refused, unix.SYS_PIDFD_GETFD, unix.SYS_KCMP)
	}
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, number := range refused {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)})
	}
	filter = slices.Concat(filter, []unix.SockFilter{{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}})
	runtime.LockOSThread()
	program, err := exec.LookPath(os.Args[2])
	if err == nil {
		err = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	}
	if err == nil {
		description := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&description))); errno != 0 {
			log.Fatal(errno)
		}
		err = syscall.Exec(program, os.Args[2:], os.Environ())
	}
	log.Fatal(err)
}
