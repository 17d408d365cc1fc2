package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"enforce/policy"
)

// streams connects the command's standard descriptors.
type streams struct {
	// files maps the command's descriptors to ours.
	files   map[int]int
	theirs  []*os.File // opened for the command, and closed once it has them
	copies  sync.WaitGroup
	copying bool

	// end is told when the output passes its limit, or cannot be written.
	end     func(ending)
	limited bool
	mu      sync.Mutex
	room    int64 // bytes that may still be written, if limited
}

func (s *streams) connect(spec Spec, limit policy.Size, end func(ending)) error {
	s.files, s.end, s.limited, s.room = map[int]int{}, end, limit > 0, int64(limit)
	err := errors.Join(s.input(spec.Stdin), s.output(1, spec.Stdout))
	// Two pipes to one place would lose the order of what is written.
	if s.piped(spec.Stderr) && sameDestination(spec.Stdout, spec.Stderr) {
		s.files[2] = s.files[1]
		return err
	}
	return errors.Join(err, s.output(2, spec.Stderr))
}

func (s *streams) hand(number int, file *os.File) {
	s.files[number], s.theirs = int(file.Fd()), append(s.theirs, file)
}

// givePipes makes the pipes that we have made another user's.
func (s *streams) givePipes(uid, gid int) (err error) {
	for _, file := range s.theirs {
		if file.Name() != os.DevNull {
			err = errors.Join(err, file.Chown(uid, gid))
		}
	}
	return err
}

func (s *streams) null(number int) error {
	file, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err == nil {
		s.hand(number, file)
	}
	return err
}

func (s *streams) input(from io.Reader) error {
	if file, ok := from.(*os.File); ok {
		s.files[0] = int(file.Fd())
		return nil
	}
	if from == nil {
		return s.null(0)
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	s.hand(0, theirs)
	go func() { // not waited for: the reader may never end
		_, _ = io.Copy(ours, from) // the command need not read it all
		_ = ours.Close()
	}()
	return nil
}

func (s *streams) piped(to io.Writer) bool {
	_, isFile := to.(*os.File)
	return s.limited || !isFile && to != nil
}

func (s *streams) output(number int, to io.Writer) error {
	if file, ok := to.(*os.File); ok && !s.piped(to) {
		s.files[number] = int(file.Fd())
		return nil
	}
	if !s.piped(to) {
		return s.null(number)
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	s.hand(number, theirs)
	switch file := to.(type) {
	case nil:
		to = io.Discard
	case *os.File:
		to = rawFile{file}
	}
	s.copying = true
	s.copies.Go(func() {
		defer ours.Close() // which passes a broken pipe on to the command
		if _, err := io.Copy(limitedWriter{s, to}, ours); err != nil && !errors.Is(err, unix.EPIPE) {
			s.end(ending{status: Failed, err: fmt.Errorf("the command's output cannot be written: %w", err)})
		}
	})
	return nil
}

// drain waits until the output has been copied, and reports whether it was. A
// reader that has stalled is left behind shortly after the context ends.
func (s *streams) drain(ctx context.Context) bool {
	const grace = 200 * time.Millisecond
	if !s.copying {
		return true
	}
	copied := make(chan struct{})
	go func() {
		s.copies.Wait()
		close(copied)
	}()
	select {
	case <-copied:
	case <-ctx.Done():
	}
	select {
	case <-copied:
		return true
	case <-time.After(grace):
		return false
	}
}

// release closes our copies of what the command has, so that the pipes end with it.
func (s *streams) release() {
	for _, file := range s.theirs {
		_ = file.Close() // never written to
	}
	s.theirs = nil
}

// rawFile writes past package os, which ends the program when its standard output is a broken pipe.
type rawFile struct{ *os.File }

func (f rawFile) Write(data []byte) (written int, err error) {
	fd := int(f.Fd())
	for written < len(data) && err == nil {
		var n int
		n, err = unix.Write(fd, data[written:])
		if written += max(n, 0); errors.Is(err, unix.EAGAIN) {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1)
		}
		if errors.Is(err, unix.EINTR) {
			err = nil
		}
	}
	return written, err
}

type limitedWriter struct {
	*streams
	to io.Writer
}

func (w limitedWriter) Write(data []byte) (int, error) {
	allowed := int64(len(data))
	w.mu.Lock()
	if w.limited {
		allowed = min(allowed, w.room)
		w.room -= allowed
	}
	w.mu.Unlock()
	if allowed < int64(len(data)) {
		w.end(ending{status: Limited, limit: policy.OutputLimit})
	}
	if _, err := w.to.Write(data[:allowed]); err != nil {
		return 0, err
	}
	return len(data), nil
}

func sameDestination(a, b io.Writer) bool {
	first, isFile := a.(*os.File)
	second, bothFiles := b.(*os.File)
	if !isFile || !bothFiles {
		return reflect.ValueOf(a).Comparable() && a == b
	}
	return sameFile(int(first.Fd()), int(second.Fd()))
}
