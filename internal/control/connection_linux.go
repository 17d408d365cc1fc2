package control

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// patience bounds each wait for a service that is connected.
	patience = 20 * time.Second
	// restartPatience is how long a caller waits for the service to come back.
	restartPatience = 3 * time.Second
	redialPause     = 50 * time.Millisecond
)

var errSilent = errors.New("the service is not answering")

// ErrAbsent says that there is no socket, and so no service.
var ErrAbsent = errors.New("there is no service")

// A Dialer returns a new connection to the service, which must not block.
type Dialer func() (*os.File, error)

// Socket returns the Dialer for the service at a path.
func Socket(path string) Dialer {
	return func() (*os.File, error) {
		if err := unix.Access(path, unix.F_OK); errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
			return nil, ErrAbsent
		}
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		if err = connect(fd, path); err != nil {
			_ = unix.Close(fd)
			fix := "start it again, or remove that file to do without it"
			if !errors.Is(err, unix.ECONNREFUSED) {
				fix = "a run cannot reach it; otherwise check ENFORCE_SOCKET, and the permissions on the way"
			}
			return nil, fmt.Errorf("the service at %s cannot be reached: %w; %s", path, err, fix)
		}
		return os.NewFile(uintptr(fd), path), nil
	}
}

func connect(fd int, path string) error {
	limit := unix.NsecToTimeval(int64(patience))
	err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &limit)
	if err != nil {
		return err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, &unix.SockaddrUnix{Name: path})
	}
	if err != nil {
		return err
	}
	// Anybody else could claim to hold a boundary that is not there.
	if peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err != nil || peer.Uid != 0 {
		return errors.Join(err, errors.New("it is not root's"))
	}
	return unix.SetNonblock(fd, true)
}

// Connection is one conversation with the service.
type Connection struct {
	Hello
	file    *os.File
	notices Reader[Notice]
}

// Connect returns once the service has said hello. It waits a little for one that is restarting.
func Connect(dial Dialer) (*Connection, error) {
	for deadline := time.Now().Add(restartPatience); ; time.Sleep(redialPause) {
		c, err := connectOnce(dial)
		if restarting := errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, ErrHungUp); !restarting || time.Now().After(deadline) {
			return c, err
		}
	}
}

// ErrHungUp says that the service has stopped in the middle of a conversation.
var ErrHungUp = errors.New("the service closed the connection; see its messages")

func connectOnce(dial Dialer) (*Connection, error) {
	file, err := dial()
	if err != nil {
		return nil, err
	}
	c := &Connection{file: file, notices: NewReader[Notice](file)}
	notice, err := c.await()
	if err == nil && (notice.Hello == nil || notice.Hello.Version != Version) {
		err = errors.New("the service is of another version; restart it from this enforce")
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	c.Hello = *notice.Hello
	return c, nil
}

// Close ends the conversation.
func (c *Connection) Close() { _ = c.file.Close() } // every write to it has been checked

// refusedError is an answer that will not do, as opposed to a failure to hear one.
type refusedError string

func (e refusedError) Error() string { return "the service: " + string(e) }

func (c *Connection) read() (Notice, error) {
	notice, err := c.notices.Read()
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET):
		return notice, ErrHungUp
	case errors.Is(err, os.ErrDeadlineExceeded):
		return notice, fmt.Errorf("%w at %s; see whether it is stopped, and restart it", errSilent, c.file.Name())
	case err != nil:
		return notice, fmt.Errorf("listening to the service: %w", err)
	case notice.Error != "":
		return notice, refusedError(notice.Error)
	}
	return notice, nil
}

// await reads a notice that is due.
func (c *Connection) await() (Notice, error) {
	_ = c.file.SetDeadline(time.Now().Add(patience)) // it fails only once the file is closed, as the read then does
	defer c.file.SetDeadline(time.Time{})            //nolint:errcheck // likewise
	return c.read()
}

func (c *Connection) ask(request Request) (Notice, error) {
	_ = c.file.SetDeadline(time.Now().Add(patience))
	_, _ = c.file.Write(Line(request)) // if this fails, the answer says why
	return c.await()
}

// List yields the answers to a request for runs or for lines of the log.
func (c *Connection) List(request Request) iter.Seq2[Notice, error] {
	return func(yield func(Notice, error) bool) {
		_, _ = c.file.Write(Line(request)) // if this fails, the answer says why
		for {
			read := c.read // a log may have nothing of the caller's for a long time
			if request.Status {
				read = c.await
			}
			notice, err := read()
			if notice.Last || !yield(notice, err) || err != nil {
				return
			}
		}
	}
}
