package audit

import (
	"bytes"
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
		for part := partName(path, seq); ctx.Err() == nil; {
			file, err := openAfter(path, part)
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
			if file.Name() != path {
				part = file.Name()
			} else if _, err := os.Stat(partName(path, seq)); err == nil {
				part = partName(path, seq)
			} else {
				seq = 0 // not rotated but emptied or replaced, so numbers may come again
			}
		}
	}
}

// followFile reads a file until it is no longer the live one at path, or has been emptied.
func followFile(ctx context.Context, s *scanner, path string, yield func(Record, error) bool) bool {
	for ctx.Err() == nil {
		// In this order, the size of a file that is no longer live is final.
		live, liveErr := os.Stat(path)
		opened, err := s.file.Stat()
		if err != nil {
			yield(Record{}, err)
			return false
		}
		if s.rewritten() {
			return true
		}
		// An unfinished line is read again once it is whole.
		s.reader.Reset(io.NewSectionReader(s.file, s.offset, max(0, opened.Size()-s.offset)))
		if !s.drain(yield) {
			return false
		}
		if liveErr != nil || !os.SameFile(opened, live) {
			return true
		}
		time.Sleep(followPause)
	}
	return false
}

// rewritten reports whether the last line read is gone. The size cannot tell, since the file may have grown again.
func (s *scanner) rewritten() bool {
	now := make([]byte, len(s.tail))
	n, _ := s.file.ReadAt(now, s.offset-int64(len(now)))
	return !bytes.Equal(now[:n], s.tail)
}
