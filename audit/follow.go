package audit

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"time"
)

const followPause = 100 * time.Millisecond

// Follow yields the events after the one numbered seq as they arrive, across
// rotations, until the context ends. It waits for a log that does not exist yet.
func Follow(ctx context.Context, path string, seq uint64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		fresh := func(r Record, err error) bool {
			if err != nil || r.Seq <= seq {
				_, damaged := errors.AsType[*Damage](err)
				return err == nil || damaged || yield(r, err)
			}
			seq = r.Seq
			return yield(r, nil)
		}
		for ctx.Err() == nil {
			name, err := fileAfter(path, seq)
			var file *os.File
			if err == nil {
				file, err = os.Open(name)
			}
			if errors.Is(err, fs.ErrNotExist) {
				time.Sleep(followPause)
				continue
			}
			if err != nil {
				yield(Record{}, err)
				return
			}
			more := followFile(ctx, newScanner(file), path, fresh)
			_ = file.Close()
			if !more {
				return
			}
			if _, err := os.Stat(partName(path, seq)); err != nil && name == path {
				seq = 0 // not rotated but replaced, so the numbers start again
			}
		}
	}
}

// fileAfter names the file that holds the event after seq.
func fileAfter(path string, seq uint64) (string, error) {
	parts, err := rotatedParts(path)
	for _, part := range parts {
		if part > partName(path, seq) {
			return part, nil
		}
	}
	return path, err
}

// followFile reads a file until it is no longer the live one at path.
func followFile(ctx context.Context, s *scanner, path string, yield func(Record, error) bool) bool {
	for ctx.Err() == nil {
		opened, _ := s.file.Stat()
		live, err := os.Stat(path)
		if !s.drain(yield) {
			return false
		}
		if err != nil || !os.SameFile(opened, live) || opened.Size() == 0 && s.offset > 0 {
			return true
		}
		// An unfinished line is read again once it is whole.
		if _, err := s.file.Seek(s.offset, io.SeekStart); err != nil {
			yield(Record{}, err)
			return false
		}
		s.reader.Reset(s.file)
		time.Sleep(followPause)
	}
	return false
}
