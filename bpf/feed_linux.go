package bpf

import (
	"errors"
	"math"
	"sync"

	"github.com/cilium/ebpf/ringbuf"

	"enforce/internal/proc"
)

// feed is the reading end of the ring buffer.
type feed struct {
	reader *ringbuf.Reader

	progress sync.Mutex
	advanced *sync.Cond
	handled  uint64 // every event from before this moment has been handled
	wanted   uint64 // the latest moment that somebody waits for
}

func (k *Kernel) openFeed() (err error) {
	k.advanced = sync.NewCond(&k.progress)
	k.reader, err = ringbuf.NewReader(k.maps["events"])
	return err
}

// StopReading makes Read return. What is in the buffer stays there.
func (f *feed) StopReading() {
	if f.reader != nil {
		f.advance(math.MaxUint64) // so that flushed no longer looks at the buffer
		_ = f.reader.Close()      // it holds no data to lose
	}
}

func sinceBoot() uint64 { return uint64(proc.SinceBoot()) }

// Read hands each event to handle, those that waited in the buffer first, until the Kernel is closed.
func (f *feed) Read(handle func(Event)) error {
	defer f.advance(math.MaxUint64)
	var record ringbuf.Record
	for {
		switch err := f.reader.ReadInto(&record); {
		case errors.Is(err, ringbuf.ErrClosed):
			return nil
		case errors.Is(err, ringbuf.ErrFlushed):
			f.flushed()
		case err != nil:
			return err
		default:
			if event, ok := decode(record.RawSample); ok { // otherwise it shows as lost
				handle(event)
				f.advance(event.head.Time)
			}
			if record.Remaining == 0 {
				f.flushed()
			}
		}
	}
}

// flushed notes an empty buffer. If it is not empty after all, its last event brings us here again.
func (f *feed) flushed() {
	f.progress.Lock()
	defer f.progress.Unlock()
	if now := sinceBoot(); f.wanted > f.handled && f.reader.AvailableBytes() == 0 {
		f.handled = now
		f.advanced.Broadcast()
	}
}

func (f *feed) advance(moment uint64) {
	f.progress.Lock()
	defer f.progress.Unlock()
	if waited := f.wanted > f.handled; moment > f.handled {
		if f.handled = moment; waited {
			f.advanced.Broadcast()
		}
	}
}

// Drain returns once Read has handled every event so far. Another run's flood cannot
// hold it up for ever. It reports false if the reading has stopped instead.
func (f *feed) Drain() bool {
	f.progress.Lock()
	defer f.progress.Unlock()
	now := sinceBoot()
	f.wanted = now
	for err := f.reader.Flush(); err == nil && f.handled < now; {
		f.advanced.Wait()
	}
	return f.handled != math.MaxUint64
}
