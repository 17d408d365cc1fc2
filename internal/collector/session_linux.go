package collector

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/control"
	"enforce/internal/proc"
	"enforce/internal/text"
)

// patience bounds each wait for a caller that has no run yet.
const patience = 2 * time.Minute

// session is one connection.
type session struct {
	*Collector
	file   *os.File
	raw    syscall.RawConn
	peer   unix.Ucred // who connected
	sender unix.Ucred // who wrote what was read last
	joined *joiner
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
	s.give(s.uid(), usage{connections: 1})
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
	return n, nil
}

func (s *session) tell(notice control.Notice) error {
	_ = s.file.SetWriteDeadline(time.Now().Add(patience)) // it fails only once the file is closed, as the write then does
	_, err := s.file.Write(control.Line(notice))
	return err
}

func (s *session) refuse(err error) {
	if err != nil && !errors.Is(err, io.EOF) {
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
	imposed, err := s.imposedOn(s.uid())
	if err != nil {
		return err
	}
	hello := &control.Hello{
		Version: control.Version, Entry: s.Entry, Lacking: oneLine(s.Lacking), Log: s.Log, State: s.State, Deny: imposed.Deny, Protect: imposed.Protect,
	}
	if s.log != nil {
		hello.Events = s.log.Last()
	}
	err = s.tell(control.Notice{Hello: hello})
	for requests := control.NewReader[control.Request](s); err == nil; {
		var request control.Request
		_ = s.file.SetReadDeadline(time.Now().Add(patience))
		request, err = requests.Read()
		_ = s.file.SetReadDeadline(time.Time{})
		var r *run
		switch {
		case err != nil:
		case request.Join && s.joined == nil:
			if s.joined, err = s.vet(s.sender); err == nil {
				err = s.tell(control.Notice{Joined: true})
			}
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
	_ = s.file.SetWriteDeadline(time.Time{})
	go func() {
		defer close(delivered)
		r.outbox.deliver(s.file, greeting)
	}()
	defer func() {
		_ = s.file.SetWriteDeadline(time.Now().Add(patience))
		r.outbox.hangUp()
		<-delivered
		s.orphan(r)
	}()
	for {
		request, err := requests.Read()
		if err != nil {
			return
		}
		if request.Number > r.done { // otherwise it was sent again
			r.fail(r.obey(request))
			r.done = request.Number
		}
		if r.outbox.acknowledge(r.done); request.End != nil {
			return
		}
	}
}
