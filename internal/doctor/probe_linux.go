package doctor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// patience bounds each probe that a limit should end.
const patience = 20 * time.Second

// probes are what the checks run inside a boundary. Each acts only on a target that the doctor made.
var probes = map[string]func(target string) error{
	"write":    func(target string) error { return os.WriteFile(target, []byte("changed"), 0o600) },
	"delete":   os.Remove,
	"chmod":    func(target string) error { return os.Chmod(target, 0o640) },
	"truncate": func(target string) error { return os.Truncate(target, 0) },
	"read": func(target string) error {
		_, err := os.ReadFile(target)
		return err
	},
	"read-in-folder": func(target string) error {
		folder, err := unix.Open(filepath.Dir(target), unix.O_PATH, 0)
		if err == nil {
			_, err = unix.Openat(folder, filepath.Base(target), unix.O_NOFOLLOW, 0)
		}
		return err
	},
	"mkdir": func(target string) error { return os.Mkdir(target, 0o700) },
	"tcp":   func(target string) error { return send(unix.AF_INET, unix.SOCK_STREAM, loopback(target)) },
	"udp":   func(target string) error { return send(unix.AF_INET, unix.SOCK_DGRAM, loopback(target)) },
	"unix": func(target string) error {
		return send(unix.AF_UNIX, unix.SOCK_STREAM, &unix.SockaddrUnix{Name: target})
	},
	"signal": func(target string) error {
		pid, err := strconv.Atoi(target)
		if err != nil || pid <= 0 {
			return errors.New("not a pid")
		}
		return unix.Kill(pid, unix.SIGURG) // which does nothing
	},
	"namespace": func(string) error {
		runtime.LockOSThread()
		return unix.Unshare(unix.CLONE_NEWUTS)
	},
	"serve": func(string) error {
		_, port, err := listen(unix.AF_INET, unix.SOCK_STREAM, loopback("0"))
		if err != nil {
			return err
		}
		return send(unix.AF_INET, unix.SOCK_STREAM, loopback(port))
	},
	"sleep": sleep,
	"spin": func(string) error {
		for start := time.Now(); time.Since(start) < patience; {
			runtime.Gosched()
		}
		return errors.New("nothing ended it")
	},
	"allocate": func(string) error {
		memory := bytes.Repeat([]byte{1}, 4*memoryLimit)
		defer runtime.KeepAlive(memory)
		return sleep("")
	},
	"threads": func(string) error {
		for range 2 * pidsLimit {
			go func() {
				runtime.LockOSThread()
				time.Sleep(patience)
			}()
		}
		return sleep("")
	},
	"print": func(string) error {
		_, err := os.Stdout.Write(make([]byte, 2*outputLimit))
		return err
	},
	"daemon": func(string) error {
		argv := append(os.Args[:len(os.Args)-2:len(os.Args)-2], "sleep", "")
		pid, err := syscall.ForkExec("/proc/self/exe", argv, &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{Setsid: true}})
		fmt.Print(pid)
		return err
	},
}

// Probe tries one thing, and returns the error that it met.
func Probe(name, target string) error {
	if probe := probes[name]; probe != nil {
		return probe(target)
	}
	return fmt.Errorf("there is no probe %q", name)
}

func sleep(string) error {
	time.Sleep(patience)
	return nil
}

func loopback(port string) unix.Sockaddr {
	number, _ := strconv.Atoi(port)
	return &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: number}
}

func send(family, kind int, to unix.Sockaddr) error {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if kind == unix.SOCK_DGRAM {
		return unix.Sendto(fd, []byte{0}, 0, to)
	}
	return unix.Connect(fd, to)
}

// listen returns a server's descriptor, and its port if it has one.
func listen(family, kind int, at unix.Sockaddr) (fd int, port string, err error) {
	if fd, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0); err != nil {
		return -1, "", err
	}
	if err = unix.Bind(fd, at); err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, 1)
	}
	if local, _ := unix.Getsockname(fd); family == unix.AF_INET && local != nil {
		port = strconv.Itoa(local.(*unix.SockaddrInet4).Port)
	}
	return fd, port, err
}
