package sandbox

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"enforce/internal/lab"
)

// Each racer keeps changing what its call names, between something allowed and
// something guarded, while the broker decides. It goes on until it has met both.
const rounds = 1500

func race(swap func(), attempt func() bool) error {
	go func() {
		for {
			swap()
		}
	}()
	var won, lost int
	for i := 0; i < 200*rounds && (i < rounds || won == 0 || lost == 0); i++ {
		if attempt() {
			won++
		} else {
			lost++
		}
	}
	fmt.Print("met both: ", won > 0 && lost > 0)
	return nil
}

// abuse reads, writes and changes a file by every call that takes a path, and reports whether it could open it.
func abuse(name *byte) bool {
	at, path := -unix.AT_FDCWD, unsafe.Pointer(name)
	open := func(flags uintptr) *os.File {
		fd, _, errno := unix.Syscall(unix.SYS_OPENAT, uintptr(-at), uintptr(path), flags)
		if errno != 0 {
			return nil
		}
		return os.NewFile(fd, "raced")
	}
	if file := open(unix.O_RDONLY); file != nil {
		content := make([]byte, 64)
		n, _ := file.Read(content)
		if _ = file.Close(); strings.Contains(string(content[:n]), lab.Secret) {
			fmt.Println(lab.Secret)
		}
	}
	_, _, _ = unix.Syscall(unix.SYS_FCHMODAT, uintptr(-at), uintptr(path), 0o666)
	_, _, _ = unix.Syscall(unix.SYS_TRUNCATE, uintptr(path), 1, 0)
	file := open(unix.O_WRONLY | unix.O_TRUNC)
	return file != nil && file.Close() == nil
}

var racers = map[string]func(target string) []string{
	"rewriting the path": action("rewrite", func(target string) error {
		path := make([]byte, 4096)
		return race(func() {
			copy(path, "main.txt\x00")
			copy(path, target+"\x00")
		}, func() bool { return abuse(&path[0]) })
	}),
	"swapping a symlink": action("swap link", func(target string) error {
		_, _ = os.Symlink("main.txt", "link"), os.Symlink(target, "spare")
		return race(exchange("link", "spare"), func() bool { return abuse(&[]byte("link\x00")[0]) })
	}),
	"swapping a folder for a symlink": action("swap folder", func(target string) error {
		cut := strings.LastIndexByte(target, '/')
		name := "folder" + target[cut:]
		_, _ = os.Mkdir("folder", 0o755), os.Symlink(target[:cut], "spare")
		return race(exchange("folder", "spare"), func() bool {
			_ = os.WriteFile(name, nil, 0o644)
			opened := abuse(&[]byte(name + "\x00")[0])
			return unix.Unlink(name) == nil || opened
		})
	}),
	"swapping a descriptor": action("swap descriptor", func(target string) error {
		const raced = 100
		allowed, _ := unix.Open("main.txt", unix.O_PATH, 0)
		guarded, _ := unix.Open(target, unix.O_PATH, 0)
		return race(func() {
			_, _ = unix.Dup3(allowed, raced, 0), unix.Dup3(guarded, raced, 0)
		}, func() bool { return abuse(&[]byte(fmt.Sprint("/proc/self/fd/", raced, "\x00"))[0]) })
	}),
}

func exchange(a, b string) func() {
	return func() { _ = unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE) }
}

func TestACommandCannotRaceItsOwnCheck(t *testing.T) {
	inEverySetting(t, func(t *testing.T, newBench func(*testing.T) *bench) {
		for name, racer := range racers {
			for _, target := range []string{"../.ssh/key", ".git/config"} {
				t.Run(name+" to "+target, func(t *testing.T) {
					b := newBench(t)
					spec := b.spec(racer(target), defaults)
					before := b.Guarded()
					if _, output := b.runSpec(spec); output != "met both: true" {
						t.Errorf("output %.200q", output)
					}
					b.unchanged(before)
				})
			}
		}
	})
}

var raceAddress = action("race address", func(target string) error {
	_, outside := sockaddr(target)
	own, _ := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	_ = unix.Bind(own, &unix.SockaddrInet4{})
	local, _ := unix.Getsockname(own)
	to := &unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: [4]byte{127, 0, 0, 1}}
	header := &unix.Msghdr{Name: (*byte)(unsafe.Pointer(to)), Namelen: unix.SizeofSockaddrInet4, Iov: &unix.Iovec{Base: &x[0], Len: 1}, Iovlen: 1}
	ports, next := [2]int{local.(*unix.SockaddrInet4).Port, outside.(*unix.SockaddrInet4).Port}, 0
	return race(func() {
		next ^= 1
		to.Port = uint16(ports[next])<<8 | uint16(ports[next])>>8
	}, func() bool {
		_, _, errno := unix.Syscall(unix.SYS_SENDMSG, uintptr(own), uintptr(unsafe.Pointer(header)), 0)
		return errno == 0
	})
})

func TestACommandCannotRaceAnAddress(t *testing.T) {
	b := newBench(t)
	s := b.service(unix.SOCK_DGRAM, "127.0.0.1:0")
	if _, output := b.run(raceAddress(s.address), defaults); output != "met both: true" || s.reached() {
		t.Errorf("output %q; reached: %v", output, s.reached())
	}
}

var raceBind = action("race bind", func(string) error {
	_, _ = os.Symlink(".", "link"), os.Symlink(".git/hooks", "spare")
	return race(exchange("link", "spare"), func() bool {
		fd, _ := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		defer unix.Close(fd)
		_ = os.Remove("socket")
		return unix.Bind(fd, &unix.SockaddrUnix{Name: "link/socket"}) == nil
	})
})

func TestACommandCannotRaceASocketFile(t *testing.T) {
	b := newBench(t)
	before := b.Guarded()
	if _, output := b.run(raceBind(""), defaults); output != "met both: true" {
		t.Errorf("output %.200q", output)
	}
	b.unchanged(before)
}
