package audit

import (
	"errors"
	"sync"
	"time"
)

const (
	// foldFor is how long repeats of an event are counted before they become one.
	foldFor = time.Second
	// maxFolded bounds the distinct events that are watched for repeats.
	maxFolded = 256
)

// A Folder passes on the events of one run, and folds their quick repeats into
// one more with a Count. Any goroutine may use it.
type Folder struct {
	Write func(Event) error
	// Failed hears of a failure to write repeats, which happens when their time is up.
	Failed func(error)

	mu      sync.Mutex
	repeats map[repeatKey]*Event // Count is the repeats not yet written
	timer   *time.Timer
}

type repeatKey struct {
	op          Op
	exe, target string
}

// Add returns only once the event is written, or counted.
func (f *Folder) Add(e Event) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := repeatKey{e.Op, e.Exe, e.Target}
	if repeated := f.repeats[key]; repeated != nil && repeated.PID == e.PID {
		repeated.Count, repeated.Time = repeated.Count+1, e.Time
		return nil
	}
	if f.repeats[key] != nil || len(f.repeats) == maxFolded {
		err = f.flush()
	}
	if f.repeats == nil {
		f.repeats, f.timer = map[repeatKey]*Event{}, time.AfterFunc(foldFor, func() {
			if err := f.Flush(); err != nil {
				f.Failed(err)
			}
		})
	}
	f.repeats[key] = &e
	return errors.Join(err, f.Write(e))
}

// Flush writes the repeats that have been counted so far.
func (f *Folder) Flush() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.flush()
}

func (f *Folder) flush() (err error) {
	if f.repeats == nil {
		return nil
	}
	f.timer.Stop()
	for _, repeated := range f.repeats {
		if repeated.Count > 0 && err == nil {
			err = f.Write(*repeated)
		}
	}
	f.repeats = nil
	return err
}
