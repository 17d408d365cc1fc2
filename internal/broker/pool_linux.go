package broker

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"enforce/internal/thread"
)

const (
	// maxWorkers bounds the calls that can block at once, such as opens of named pipes.
	maxWorkers = 1024
	// reviewInterval is also the longest that one slow call holds up the others.
	reviewInterval = 5 * time.Millisecond
)

// pool keeps as few workers as the calls need. The kernel wakes every idle
// worker for each call, so a spare one makes them all slower.
type pool struct {
	idle      atomic.Int32
	surplus   atomic.Bool // the next worker to finish a call may end
	reviewing atomic.Bool // a review is due

	mu      sync.Mutex
	closed  bool
	workers map[*worker]bool
	running sync.WaitGroup
}

func (b *Broker) addWorker() {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	if b.pool.closed || len(b.pool.workers) == maxWorkers {
		return
	}
	w := &worker{Broker: b, fileSystems: map[uint64]int64{}}
	b.pool.workers[w] = true
	b.pool.idle.Add(1)
	b.pool.running.Add(1)
	thread.Disposable(func() {
		defer b.pool.running.Done()
		w.tid.Store(int32(unix.Gettid()))
		err := w.serve()
		b.pool.mu.Lock()
		delete(b.pool.workers, w)
		closed := b.pool.closed
		b.pool.mu.Unlock()
		if err != nil && !closed {
			thread.Ordinary(func() { b.Observer.Failed(err) })
		}
	})
}

// busy notes that a worker has taken a call.
func (b *Broker) busy() {
	b.pool.idle.Add(-1)
	b.scheduleReview()
}

// free notes that a worker has answered, and reports whether it is still needed.
func (p *pool) free() bool {
	if p.idle.Load() > 0 && p.surplus.CompareAndSwap(true, false) {
		return false
	}
	p.idle.Add(1)
	return true
}

// aboutToBlock makes sure that somebody else is listening.
func (b *Broker) aboutToBlock() {
	if b.pool.idle.Load() == 0 {
		b.addWorker()
	}
}

func (b *Broker) scheduleReview() {
	if !b.pool.reviewing.Load() && !b.pool.reviewing.Swap(true) {
		time.AfterFunc(reviewInterval, b.review)
	}
}

// review adds a worker if calls are queueing, and lets one go if several are idle.
func (b *Broker) review() {
	b.pool.reviewing.Store(false)
	idle := b.pool.idle.Load()
	b.pool.surplus.Store(idle > 1)
	b.pool.mu.Lock()
	saturated := idle == 0 && !b.pool.closed
	queueing := saturated && b.listenerState()&unix.POLLIN != 0
	b.pool.mu.Unlock()
	if queueing {
		b.addWorker()
	}
	if saturated {
		b.scheduleReview()
	}
}

func (b *Broker) listenerState() int16 {
	waits := []unix.PollFd{{Fd: int32(b.listener), Events: unix.POLLIN}}
	_, _ = unix.Poll(waits, 0) // interrupted, it reports nothing
	return waits[0].Revents
}

// close ends the workers. spoil must make each of their waits fail when it restarts.
func (p *pool) close(spoil func()) {
	p.mu.Lock()
	p.closed = true
	spoil()
	for w := range p.workers {
		w.wake()
	}
	p.mu.Unlock()
	p.running.Wait()
}
