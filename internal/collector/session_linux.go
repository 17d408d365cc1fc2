package collector

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/control"
	"enforce/internal/proc"
	"enforce/internal/text"
)

const (
	// patience bounds each wait for a caller that has no run yet.
	patience = 2 * time.Minute
	// lastWrites is how long a supervisor has to take what waits for it when we hang up.
	lastWrites = 2 * time.Second
)

// session is one connection.
type session struct {
	*Collector
	file   *os.File
	raw    syscall.RawConn
	peer   unix.Ucred // who connected
	sender unix.Ucred // who wrote what was read last
	joined *joiner
	hungUp atomic.Bool
	// unended is the bytes since the last line end, and charged the most there have been.
	unended, charged int
}

// Serve takes over a connection, which must not block and must have SO_PASSCRED set.
func (c *Collector) Serve(fd int) {
	s := &session{Collector: c, file: os.NewFile(uintptr(fd), "connection")}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err == nil {
		s.peer = *peer
		s.raw, err = s.file.SyscallConn()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && !c.closed {
		err = c.take(s.uid(), usage{connections: 1})
	}
	if err != nil || c.closed {
		s.refuse(err)
		_ = s.file.Close()
		return
	}
	c.sessions[s] = true
	c.working.Go(func() {
		defer s.close()
		s.refuse(s.converse())
	})
}

func (s *session) uid() int { return int(s.peer.Uid) }

func (s *session) close() {
	// One caller's message must not take the service from everybody.
	if failure := recover(); failure != nil {
		s.warn(fmt.Errorf("serving user %d: %v", s.uid(), failure))
	}
	_ = s.file.Close()
	s.joined.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, s)
	s.give(s.uid(), usage{connections: 1, bytes: s.charged})
}

// Read notes who wrote the data. The kernel never joins two senders' data in one read.
func (s *session) Read(data []byte) (n int, err error) {
	room := make([]byte, unix.CmsgSpace(unix.SizeofUcred)) // too little for descriptors, which are then dropped
	var length int
	waitErr := s.raw.Read(func(fd uintptr) bool {
		n, length, _, _, err = unix.Recvmsg(int(fd), data, room, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if waitErr != nil || err != nil || n == 0 {
		return 0, io.EOF
	}
	s.sender = unix.Ucred{}
	if messages, _ := unix.ParseSocketControlMessage(room[:length]); len(messages) == 1 {
		if sender, err := unix.ParseUnixCredentials(&messages[0]); err == nil {
			s.sender = *sender
		}
	}
	return n, s.charge(data[:n])
}

// charge counts a long message against the user's quota for as long as its buffer lives.
func (s *session) charge(data []byte) error {
	const free = 64 << 10
	s.unended += len(data)
	more := s.unended - free - s.charged
	if end := bytes.LastIndexByte(data, '\n'); end >= 0 {
		s.unended = len(data) - end - 1
	}
	if more <= 0 || more <= len(data) && bytes.Count(data, []byte("\n")) > 1 { // many short ones
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.take(s.uid(), usage{bytes: more})
	if err == nil {
		s.charged += more
	}
	return err
}

// hangUp ends the reading side, and so the session once it has had its last word.
func (s *session) hangUp() {
	s.hungUp.Store(true)
	_ = s.file.SetReadDeadline(time.Now()) // it fails only once the file is closed
	_ = s.file.SetWriteDeadline(time.Now().Add(lastWrites))
}

func (s *session) tell(notice control.Notice) error {
	_ = s.file.SetWriteDeadline(time.Now().Add(patience)) // it fails only once the file is closed, as the write then does
	if s.hungUp.Load() {                                  // checked afterwards, or we might undo its shorter deadline
		return io.EOF
	}
	_, err := s.file.Write(control.Line(notice))
	return err
}

func (s *session) refuse(err error) {
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
		_ = s.tell(control.Notice{Error: oneLine(err)}) // there is nobody else to tell
	}
}

func oneLine(err error) string {
	if err == nil {
		return ""
	}
	return text.Valid(strings.ReplaceAll(err.Error(), "\n", "; "))
}

func (s *session) converse() error {
	if s.confined(proc.PID(s.peer.Pid)) {
		return errors.New("it answers no process of a run")
	}
	imposed, unknown := s.imposedOn(s.uid())
	hello := &control.Hello{
		Version: control.Version, Entry: s.Entry, Lacking: oneLine(s.Lacking), Log: s.Log, State: s.State, Deny: imposed.Deny, Protect: imposed.Protect,
	}
	if s.log != nil {
		hello.Events = s.log.Last()
	}
	err := s.tell(control.Notice{Hello: hello})
	for requests := control.NewReader[control.Request](s); err == nil; {
		var request control.Request
		tardy := time.AfterFunc(patience, s.hangUp)
		request, err = requests.Read()
		tardy.Stop()
		var r *run
		switch {
		case err != nil:
		case request.Join && s.joined == nil:
			if s.joined, err = s.vet(s.sender); err == nil {
				err = s.tell(control.Notice{Joined: true})
			}
		case request.Begin != nil && unknown != nil:
			return unknown
		case request.Begin != nil:
			r, err = s.begin(request.Begin, imposed)
		case request.Resume != 0:
			r, err = s.resume(request.Resume)
		case request.Status:
			return s.listRuns()
		case request.Log != nil:
			return s.listEvents(*request.Log)
		default:
			return errors.New("it does not know that request; restart it from this enforce")
		}
		if r != nil {
			s.attend(r, requests)
			return nil
		}
	}
	return err
}

func (c *Collector) confined(pid proc.PID) bool {
	if c.kernel == nil {
		return false
	}
	pidfd, err := unix.PidfdOpen(int(pid), 0)
	if err != nil {
		return true // it may have been, and have left its connection to a child
	}
	defer unix.Close(pidfd)
	return c.kernel.RunOf(pidfd) != 0
}

// attend serves a run's supervisor for as long as it stays connected.
func (s *session) attend(r *run, requests control.Reader[control.Request]) {
	s.joined.close()
	s.joined = nil
	delivered := make(chan struct{})
	greeting := control.Line(control.Notice{Begun: &control.Begun{Ticket: r.Ticket, Loan: r.Loan}})
	if _ = s.file.SetWriteDeadline(time.Time{}); s.hungUp.Load() {
		s.hangUp()
	}
	go func() {
		defer close(delivered)
		r.outbox.deliver(s.file, greeting)
	}()
	defer func() {
		_ = s.file.SetWriteDeadline(time.Now().Add(lastWrites))
		r.outbox.hangUp()
		<-delivered
		s.orphan(r)
	}()
	for {
		request, err := requests.Read()
		if err != nil {
			return
		}
		if request.Number > r.Done { // otherwise it was sent again
			if err = r.obey(request); errors.Is(err, errStopping) {
				return
			}
			r.fail(err)
			r.life.Lock()
			r.Done = request.Number
			r.life.Unlock()
		}
		if r.outbox.acknowledge(r.Done); request.End != nil {
			return
		}
	}
}
