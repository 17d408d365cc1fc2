package audit

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Record is an event as it stands in a file.
type Record struct {
	Event
	// Line is valid until the next record is read.
	Line   []byte
	File   string
	Number int
}

// Damage is a line that is not what a Writer left there.
type Damage struct {
	File    string
	Line    int
	Problem string
}

func (d *Damage) Error() string { return fmt.Sprintf("%s:%d: %s", d.File, d.Line, d.Problem) }

// Filter picks events. Its zero fields match everything.
type Filter struct {
	Agent    string
	Run      string // the start of a run's id
	Op       Op
	Decision Decision
	Since    time.Time
}

// Match reports whether the event passes the filter.
func (f Filter) Match(e Event) bool {
	return (f.Agent == "" || f.Agent == e.Agent) && strings.HasPrefix(e.Run, f.Run) &&
		(f.Op == "" || f.Op == e.Op) && (f.Decision == "" || f.Decision == e.Decision) && !e.Time.Before(f.Since)
}

// Read yields the events of a log from the oldest, its rotated parts included.
// It yields a [*Damage] for a line that is no event, and goes on. A torn last line is passed over.
func Read(path string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for part := ""; ; {
			file, err := openAfter(path, part)
			if err != nil {
				yield(Record{}, err)
				return
			}
			more := newScanner(file).drain(yield)
			_ = file.Close()
			if part = file.Name(); !more || part == path {
				return
			}
		}
	}
}

// openAfter opens the file that follows a rotated part, or the oldest for "".
func openAfter(path, part string) (*os.File, error) {
	for retried := false; ; retried = true {
		// In this order, a rotation in between shows in the list, and no part is skipped.
		live, liveErr := os.Open(path)
		parts, err := rotatedParts(path)
		next := slices.IndexFunc(parts, func(name string) bool { return name > part })
		if liveErr == nil && (err != nil || next >= 0) {
			_ = live.Close()
		}
		switch {
		case err != nil:
			return nil, err
		case next >= 0:
			return os.Open(parts[next])
		case retried || len(parts) == 0 || !errors.Is(liveErr, fs.ErrNotExist):
			return live, liveErr
		}
		time.Sleep(followPause) // a writer may be between the rename and the new file
	}
}

const partDigits = 12

// partName sorts by age, since it holds the number of the part's last event.
func partName(path string, last uint64) string { return fmt.Sprintf("%s.%0*d", path, partDigits, last) }

func rotatedParts(path string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Dir(path))
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	var parts []string
	for _, entry := range entries {
		number, ok := strings.CutPrefix(entry.Name(), filepath.Base(path)+".")
		if ok && len(number) == partDigits && strings.Trim(number, "0123456789") == "" {
			parts = append(parts, path+"."+number)
		}
	}
	return parts, nil
}

// tailSize takes in a line's checksum.
const tailSize = 80

var errTooLong = errors.New("the line is longer than any event")

// scanner reads the whole lines of a file that may still be growing.
type scanner struct {
	file   *os.File
	reader *bufio.Reader
	offset int64  // the end of the last whole line
	tail   []byte // the bytes just before offset
	number int
}

func newScanner(file *os.File) *scanner {
	return &scanner{file: file, reader: bufio.NewReaderSize(file, maxLine)}
}

// drain yields the lines up to the end of the file, and reports whether the caller wants more.
func (s *scanner) drain(yield func(Record, error) bool) bool {
	for {
		raw, err := s.reader.ReadSlice('\n')
		size, tooLong := len(raw), errors.Is(err, bufio.ErrBufferFull)
		for errors.Is(err, bufio.ErrBufferFull) {
			raw, err = s.reader.ReadSlice('\n')
			size += len(raw)
		}
		atEnd := errors.Is(err, io.EOF)
		if err != nil && !atEnd {
			yield(Record{}, err)
			return false
		}
		line := trim(raw)
		event, err := decode(line)
		if tooLong {
			event, err = Event{}, errTooLong
		} else if atEnd && err != nil {
			return true
		}
		s.offset += int64(size)
		s.tail = append(s.tail[:0], raw[max(0, len(raw)-tailSize):]...)
		s.number++
		if err != nil {
			err = &Damage{s.file.Name(), s.number, err.Error()}
		}
		if (len(line) > 0 || tooLong) && !yield(Record{event, line, s.file.Name(), s.number}, err) {
			return false
		}
	}
}
