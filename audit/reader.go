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
		files, err := rotatedParts(path)
		if err != nil {
			yield(Record{}, err)
			return
		}
		for _, name := range append(files, path) {
			file, err := os.Open(name)
			if err != nil {
				yield(Record{}, err)
				return
			}
			more := newScanner(file).drain(yield)
			_ = file.Close()
			if !more {
				return
			}
		}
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

// scanner reads the whole lines of a file that may still be growing.
type scanner struct {
	file   *os.File
	reader *bufio.Reader
	offset int64 // the end of the last whole line
	number int
}

func newScanner(file *os.File) *scanner {
	return &scanner{file: file, reader: bufio.NewReaderSize(file, maxLine)}
}

// drain yields the lines up to the end of the file, and reports whether the caller wants more.
func (s *scanner) drain(yield func(Record, error) bool) bool {
	for {
		raw, err := s.reader.ReadSlice('\n')
		atEnd := errors.Is(err, io.EOF)
		if errors.Is(err, bufio.ErrBufferFull) {
			err = &Damage{s.file.Name(), s.number + 1, "the line is longer than any event"}
		}
		if err != nil && !atEnd {
			yield(Record{}, err)
			return false
		}
		line := trim(raw)
		event, err := decode(line)
		if atEnd && err != nil {
			return true
		}
		s.offset += int64(len(raw))
		s.number++
		if err != nil {
			err = &Damage{s.file.Name(), s.number, err.Error()}
		}
		if len(line) > 0 && !yield(Record{event, line, s.file.Name(), s.number}, err) {
			return false
		}
	}
}
