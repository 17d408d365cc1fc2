package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/host"
)

// socket is where the service listens. Anybody may connect.
type socket struct {
	path string
	file *os.File
}

// prepareSocket makes its folder, and makes sure that the path is free to take.
func prepareSocket(path string) error {
	const longest = len(unix.RawSockaddrUnix{}.Path) - len(".new") - 1
	if len(path) > longest {
		return fmt.Errorf("a socket's path can have %d bytes, and %s has more; choose another with --socket", longest, path)
	}
	if folder := filepath.Dir(path); unix.Access(folder, unix.F_OK) != nil {
		return host.MakePublic(folder)
	}
	if info, err := os.Lstat(path); err != nil {
		return nil // it is absent, or binding will say what is wrong
	} else if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s is not a socket, so it was left alone; choose another path with --socket", path)
	}
	probe, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer unix.Close(probe)
	if !errors.Is(unix.Connect(probe, &unix.SockaddrUnix{Name: path}), unix.ECONNREFUSED) {
		return fmt.Errorf("a service is already listening at %s; stop it first", path)
	}
	return nil
}

// listen replaces a killed service's socket in one step: were it absent for a moment, a run would start without us.
func listen(path string) (*socket, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	fresh := path + ".new"
	if info, err := os.Lstat(fresh); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(fresh) // if it stays, binding says so
	}
	for _, step := range []func() error{
		func() error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 1) }, // connections inherit it
		func() error { return unix.Bind(fd, &unix.SockaddrUnix{Name: fresh}) },
		func() error { return os.Chmod(fresh, 0o666) },
		func() error { return unix.Listen(fd, unix.SOMAXCONN) },
		func() error { return os.Rename(fresh, path) },
	} {
		if err = step(); err != nil {
			return nil, errors.Join(fmt.Errorf("listening at %s: %w", path, err), unix.Close(fd))
		}
	}
	return &socket{path, os.NewFile(uintptr(fd), path)}, nil
}

// accept hands over each connection, until the socket is closed.
func (s *socket) accept(serve func(fd int)) {
	raw, err := s.file.SyscallConn()
	for err == nil {
		var fd int
		var failed error
		err = raw.Read(func(listener uintptr) bool {
			fd, _, failed = unix.Accept4(int(listener), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
			return !errors.Is(failed, unix.EAGAIN)
		})
		if err == nil && failed == nil {
			serve(fd)
		} else if err == nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors or memory, for now
		}
	}
}

func (s *socket) close(keepFile bool) (err error) {
	if !keepFile {
		err = os.Remove(s.path)
	}
	return errors.Join(err, s.file.Close())
}
