package collector

import (
	"io"
	"sync"
	"sync/atomic"

	"enforce/internal/control"
)

// What may wait for supervisors that are slow or stopped, in bytes. Past the
// total, each run still has its floor.
const (
	maxWaiting      = 12 << 20
	maxWaitingInAll = 24 << 20
	waitingFloor    = 16 << 10
)

var waitingInAll atomic.Int64

// outbox holds what a supervisor has yet to hear, so that the ring buffer's reader never waits for one.
type outbox struct {
	mu      sync.Mutex
	lines   []byte
	lost    uint64
	done    uint64 // to acknowledge, or 0
	hungUp  bool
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

// add counts a denial as lost if there is no room for it.
func (o *outbox) add(notice control.Notice) {
	line := control.Line(notice)
	o.change(func() {
		if len(o.lines) < waitingFloor || len(o.lines) < maxWaiting && waitingInAll.Load() < maxWaitingInAll {
			o.lines = append(o.lines, line...)
			waitingInAll.Add(int64(len(line)))
		} else if notice.Denial != nil {
			o.lost++
		}
	})
}

func (o *outbox) addLost(count uint64)    { o.change(func() { o.lost += count }) }
func (o *outbox) acknowledge(done uint64) { o.change(func() { o.done = done }) }

// hangUp makes deliver return, after one last write.
func (o *outbox) hangUp() { o.change(func() { o.hungUp = true }) }

// take empties the outbox. The acknowledgement comes last, since it vouches for what is before it.
func (o *outbox) take() (lines []byte, counted int, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	lines, counted, last = o.lines, len(o.lines), o.hungUp
	if o.lost > 0 {
		lines = append(lines, control.Line(control.Notice{Lost: o.lost})...)
	}
	if o.done > 0 {
		lines = append(lines, control.Line(control.Notice{Done: o.done})...)
	}
	o.lines, o.lost, o.done, o.hungUp = nil, 0, 0, false
	return lines, counted, last
}

func (o *outbox) deliver(to io.Writer, greeting []byte) {
	_, _ = to.Write(greeting) // the session's reader notices a broken connection
	for last := false; !last; {
		var lines []byte
		var counted int
		if lines, counted, last = o.take(); len(lines) > 0 {
			_, _ = to.Write(lines)
			waitingInAll.Add(-int64(counted))
		} else if !last {
			<-o.changed
		}
	}
}

func (o *outbox) discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	waitingInAll.Add(-int64(len(o.lines)))
	o.lines = nil
}
