package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// DefaultRotateAt is the size at which a Writer starts a new file.
	DefaultRotateAt = 64 << 20

	lockPatience = 30 * time.Second
	rotationRule = "rotation"
)

// A Writer appends to a log. Any number of goroutines and processes may write to one log at once.
type Writer struct {
	// RotateAt may be changed before the first Append.
	RotateAt int64

	mu   sync.Mutex
	path string
	host string
	lock *os.File
	file *os.File
	seen fs.FileInfo // the open file
	size int64       // its size after our last line; -1 when its end must be read again
	seq  uint64
	sum  string
}

// Open opens the log at path, making it and its folder if need be.
func Open(path string) (*Writer, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	w := &Writer{RotateAt: DefaultRotateAt, path: path, host: host}
	if err = w.reopen(); err != nil {
		return nil, err
	}
	// A run can read the log, and so could lock it. It cannot open a write-only file.
	if info, absent := os.Lstat(path + ".lock"); absent == nil && !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%s.lock is not a regular file", path), w.file.Close())
	}
	if w.lock, err = os.OpenFile(path+".lock", os.O_WRONLY|os.O_CREATE, 0o200); err != nil {
		return nil, errors.Join(err, w.file.Close())
	}
	return w, nil
}

// Close releases the log.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return errors.Join(w.file.Close(), w.lock.Close())
}

// Last returns the number of the last event that this Writer has seen.
func (w *Writer) Last() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seq
}

// Append chains the event to the log. When it returns nil, the line has reached the kernel.
func (w *Writer) Append(e Event) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err = w.acquire(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock(w.lock)) }()
	if err = w.catchUp(e); err != nil {
		return err
	}
	if w.size >= w.RotateAt {
		if err = w.rotate(e); err != nil {
			return err
		}
	}
	return w.write(e)
}

// acquire polls, because a holder may have been stopped and a blocking lock has no deadline.
func (w *Writer) acquire() error {
	deadline := time.Now().Add(lockPatience)
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, 2*time.Millisecond) {
		if locked, err := tryLock(w.lock); locked || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("another process has held %s for %s", w.lock.Name(), lockPatience)
		}
		time.Sleep(pause)
	}
}

func (w *Writer) reopen() error {
	info, err := os.Stat(w.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err = os.MkdirAll(filepath.Dir(w.path), 0o700); err != nil {
			return err
		}
	case err == nil && !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", w.path)
	}
	file, err := os.OpenFile(w.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if w.file != nil {
		_ = w.file.Close() // every write to it has been checked
	}
	w.file, w.size = file, -1
	w.seen, err = file.Stat()
	return err
}

// catchUp finds the end of the chain after other writers, a rotation or a crash.
// Events that it has to add are put down to the run of next.
func (w *Writer) catchUp(next Event) error {
	info, err := os.Stat(w.path)
	if err != nil || !os.SameFile(info, w.seen) {
		if err = w.reopen(); err != nil {
			return err
		}
		info = w.seen
	}
	if info.Size() == w.size {
		return nil
	}
	end, err := readEnd(w.file, info.Size())
	if err != nil {
		return fmt.Errorf("%s: %w", w.path, err)
	}
	w.size, w.seq, w.sum = info.Size()-int64(len(end.torn)), end.last.seq, end.last.sum
	if len(end.torn) > 0 {
		err = os.Truncate(w.path, w.size)
	} else if end.unterminated {
		err = w.writeLine([]byte("\n"))
	}
	if err == nil && w.seq == 0 {
		err = w.continueRotated(next)
	}
	if err == nil && len(end.torn) > 0 {
		err = w.write(about(next, Lost, w.path, "torn line", string(end.torn)))
	}
	if err != nil {
		w.size = -1
	}
	return err
}

func (w *Writer) rotate(next Event) error {
	// Windows does not rename an open file.
	if err := errors.Join(w.file.Close(), os.Rename(w.path, partName(w.path, w.seq)), w.reopen()); err != nil {
		return err
	}
	return w.catchUp(next)
}

// continueRotated starts an empty file where the newest rotated part ended, if there is one.
func (w *Writer) continueRotated(next Event) error {
	parts, err := rotatedParts(w.path)
	if err != nil || len(parts) == 0 {
		return err
	}
	newest := parts[len(parts)-1]
	file, err := os.Open(newest)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // only read
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	end, err := readEnd(file, size)
	if err != nil {
		return fmt.Errorf("%s: %w", newest, err)
	}
	w.seq, w.sum = end.last.seq, end.last.sum
	return w.write(about(next, Admin, newest, rotationRule, ""))
}

// about makes an event on the log itself, in the name of another event's run.
func about(run Event, op Op, target, rule, detail string) Event {
	return Event{
		Run: run.Run, Agent: run.Agent, UID: run.UID, PID: os.Getpid(), Guard: run.Guard,
		Op: op, Target: target, Decision: Allow, Rule: rule, Detail: detail,
	}
}

func (w *Writer) write(e Event) error {
	e.Version, e.Seq, e.Prev, e.Host = Version, w.seq+1, w.sum, w.host
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	e.Time = e.Time.UTC().Truncate(time.Microsecond)
	line, sum, err := e.encode()
	if err != nil {
		return err
	}
	w.seq, w.sum = e.Seq, sum
	return w.writeLine(line)
}

func (w *Writer) writeLine(line []byte) error {
	_, err := w.file.Write(line)
	if w.size += int64(len(line)); err != nil {
		w.size = -1
	}
	return err
}

// logEnd is how a file ends.
type logEnd struct {
	last         link   // the last whole event, if any
	torn         []byte // what a write that was cut short left after the last line end
	unterminated bool   // the last line is whole but has no line end
}

var errNotLog = errors.New("this is not an audit log, so it was left alone; name another file")

// readEnd reads only as much as it takes to find the last event.
func readEnd(file io.ReaderAt, size int64) (logEnd, error) {
	for window := int64(4 << 10); ; window *= 32 {
		data := make([]byte, min(window, size))
		if _, err := file.ReadAt(data, size-int64(len(data))); err != nil {
			return logEnd{}, err
		}
		lines := bytes.Split(data, []byte("\n"))
		end := logEnd{torn: lines[len(lines)-1]}
		for i := len(lines) - 1; i >= 0; i-- {
			if last, ok := linkOf(trim(lines[i])); ok {
				if end.last = last; i == len(lines)-1 {
					end.torn, end.unterminated = nil, true
				}
				return end, nil
			}
		}
		// A crash can leave NUL bytes where the data should have been.
		rest := trim(bytes.Trim(data, "\x00"))
		startOfEvent := bytes.HasPrefix(rest, []byte(linePrefix)) || bytes.HasPrefix([]byte(linePrefix), rest)
		switch {
		case window >= size && startOfEvent:
			return end, nil
		case window >= size || window > 2*maxLine:
			return logEnd{}, errNotLog
		}
	}
}
