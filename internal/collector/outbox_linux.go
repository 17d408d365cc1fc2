package collector

import (
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"enforce/internal/control"
)

// What may wait for supervisors that are slow or stopped, in bytes. Past the
// total, each run still has its floor.
const (
	maxWaiting      = 10 << 20
	maxWaitingInAll = 16 << 20
	waitingFloor    = 16 << 10
	linesPerWrite   = 256
)

var waitingInAll atomic.Int64

// outbox holds what a supervisor has yet to hear, so that the ring buffer's reader never waits for one.
type outbox struct {
	mu      sync.Mutex
	lines   [][]byte
	size    int
	done    uint64 // to acknowledge, or 0
	failed  bool
	hungUp  bool
	closed  bool
	changed chan struct{}
}

func (o *outbox) change(f func()) {
	o.mu.Lock()
	f()
	o.mu.Unlock()
	select {
	case o.changed <- struct{}{}:
	default:
	}
}

func (o *outbox) queue(notice control.Notice) {
	if line := control.Line(notice); !o.closed {
		o.lines, o.size = append(o.lines, line), o.size+len(line)
		waitingInAll.Add(int64(len(line)))
	}
}

// add drops a notice for which there is no room. The supervisor learns of that from the count of refusals.
func (o *outbox) add(notice control.Notice) {
	o.change(func() {
		if o.size < waitingFloor || o.size < maxWaiting && waitingInAll.Load() < maxWaitingInAll {
			o.queue(notice)
		}
	})
}

// count tells of the kernel's refusals so far, in its place among the denials.
func (o *outbox) count(refusals uint64) {
	o.change(func() {
		if refusals > 0 && o.size < 2*maxWaiting { // only a caller that asks without listening gets that far
			o.queue(control.Notice{Refusals: refusals})
		}
	})
}

// fail passes on the first reason to end the run.
func (o *outbox) fail(reason string) {
	o.change(func() {
		if !o.failed {
			o.queue(control.Notice{Error: reason})
		}
		o.failed = true
	})
}

func (o *outbox) acknowledge(done uint64) { o.change(func() { o.done = done }) }

// hangUp makes deliver return, once it has written what it can.
func (o *outbox) hangUp() { o.change(func() { o.hungUp = true }) }

// take returns the next lines to write. An acknowledgement comes last, since it vouches for what is before it.
func (o *outbox) take() (lines []byte, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	count := min(len(o.lines), linesPerWrite)
	lines = slices.Concat(o.lines[:count]...)
	clear(o.lines[:count])
	o.lines, o.size = o.lines[count:], o.size-len(lines)
	if waitingInAll.Add(-int64(len(lines))); len(o.lines) > 0 {
		return lines, false
	}
	if o.done > 0 {
		lines = append(lines, control.Line(control.Notice{Done: o.done})...)
	}
	last, o.done, o.hungUp = o.hungUp, 0, false
	return lines, last
}

func (o *outbox) deliver(to io.Writer, greeting []byte) {
	_, _ = to.Write(greeting) // the session's reader notices a broken connection
	for {
		lines, last := o.take()
		if len(lines) > 0 {
			_, _ = to.Write(lines)
		}
		if last {
			return
		}
		if len(lines) == 0 {
			<-o.changed
		}
	}
}

func (o *outbox) discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	waitingInAll.Add(-int64(o.size))
	o.lines, o.size, o.closed = nil, 0, true
}
