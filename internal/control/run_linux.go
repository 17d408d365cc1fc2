package control

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"enforce/audit"
	"enforce/internal/refusal"
)

// maxUnsent bounds the bytes of events that wait for the service.
const maxUnsent = 8 << 20

// Listener hears what the service tells a run's supervisor, one thing at a time.
type Listener interface {
	Reported(d refusal.Denial, moment time.Time)
	Made(path string)
	Lost(count uint64)
	// Failed says that the run must end.
	Failed(error)
}

// Run is a supervisor's side of one run. It outlasts restarts of the service. Any goroutine may use it.
type Run struct {
	Hello
	dial     Dialer
	listener Listener

	mu      sync.Mutex
	changed *sync.Cond
	current *Connection // nil while the service is away
	heard   time.Time   // when it last spoke, or went away
	begun   *Begun
	closed  bool
	counted uint64 // the kernel's refusals that the Listener has heard of; only listen uses it
	ending  bool
	waited  time.Time     // since when some request has waited
	early   []audit.Event // from before Begin
	// pending are the lines of the requests after the one numbered done. The first sent of them are on their way.
	pending         [][]byte
	done            uint64
	sent            int
	unsent, dropped int
	working         sync.WaitGroup
}

// NewRun connects for a run.
func NewRun(dial Dialer, listener Listener) (*Run, error) {
	c, err := Connect(dial)
	if err != nil {
		return nil, err
	}
	r := &Run{Hello: c.Hello, dial: dial, listener: listener, current: c}
	r.changed = sync.NewCond(&r.mu)
	return r, nil
}

// Descriptor is where the command's process writes the [Announcement], before Begin.
func (r *Run) Descriptor() (fd int) {
	if raw, err := r.current.file.SyscallConn(); err == nil { // unlike Fd, this leaves it non-blocking
		_ = raw.Control(func(number uintptr) { fd = int(number) })
	}
	return fd
}

// Begin registers the run, with its events so far. Its process must have been told to announce itself.
func (r *Run) Begin(begin Begin) (Begun, error) {
	if _, err := r.current.await(); err != nil {
		return Begun{}, err
	}
	return r.register(begin)
}

// BeginFailed registers a run that will never start, for the sake of the log.
func (r *Run) BeginFailed(begin Begin) error {
	c, err := Connect(r.dial) // on the old connection, a process may or may not have announced itself
	if err == nil {
		r.current.Close()
		r.current = c
		_, err = r.register(begin)
	}
	return err
}

func (r *Run) register(begin Begin) (Begun, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	begin.Events, r.early = r.early, nil
	notice, err := r.current.ask(Request{Begin: &begin})
	if err == nil && notice.Begun == nil {
		err = errors.New("the service did not register the run")
	}
	if err != nil {
		return Begun{}, err
	}
	r.begun, r.heard = notice.Begun, time.Now()
	c := r.current
	r.working.Go(func() { r.listen(c) })
	r.working.Go(r.speak)
	return *r.begun, nil
}

// Record sends an event to the service's log, and never waits.
func (r *Run) Record(e audit.Event) {
	e = e.Fitted()
	e.Time = time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.begun == nil:
		r.early = append(r.early, e)
	case r.unsent > maxUnsent && e.Op != audit.Exit:
		r.dropped += max(e.Denials(), 1)
	default:
		if r.dropped > 0 {
			lost := audit.LostEvents(r.dropped, "the service fell behind")
			r.enqueue(Request{Event: &lost})
			r.dropped = 0
		}
		r.enqueue(Request{Event: &e})
	}
}

func (r *Run) enqueue(request Request) (number uint64) {
	if len(r.pending) == 0 {
		r.waited = time.Now()
	}
	request.Number = r.done + uint64(len(r.pending)) + 1
	line := Line(request)
	r.pending, r.unsent = append(r.pending, line), r.unsent+len(line)
	r.changed.Broadcast()
	return request.Number
}

// Drain returns once the Listener has heard of every refusal so far, or the service seems gone.
func (r *Run) Drain() error { return r.complete(Request{Drain: true}) }

// End closes the run, once the service has all its events or seems gone.
func (r *Run) End(end End) error { return r.complete(Request{End: &end}) }

func (r *Run) complete(request Request) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	number := r.enqueue(request)
	r.ending = request.End != nil
	for r.done < number {
		left := time.Until(slices.MaxFunc([]time.Time{r.heard, r.waited}, time.Time.Compare).Add(patience))
		if r.current == nil {
			left = time.Until(r.heard.Add(restartPatience))
		}
		if left <= 0 || r.closed {
			return errSilent
		}
		alarm := time.AfterFunc(left, func() { r.change(func() {}) })
		r.changed.Wait()
		alarm.Stop()
	}
	return nil
}

func (r *Run) change(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
	r.changed.Broadcast()
}

// Close disconnects. The Listener hears nothing after it.
func (r *Run) Close() {
	r.change(func() {
		if r.closed = true; r.current != nil {
			r.current.Close()
		}
	})
	r.working.Wait()
}

func (r *Run) speak() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for !r.closed {
		if r.current == nil || r.sent == len(r.pending) {
			r.changed.Wait()
			continue
		}
		c, lines := r.current, slices.Concat(r.pending[r.sent:]...)
		r.sent = len(r.pending)
		r.mu.Unlock()
		_, _ = c.file.Write(lines) // listen notices a broken connection
		r.mu.Lock()
	}
}

func (r *Run) listen(c *Connection) {
	for c != nil {
		notice, err := c.read()
		if _, refused := errors.AsType[refusedError](err); refused {
			r.listener.Failed(err)
		} else if err != nil {
			c.Close()
			c = r.reconnect()
			continue
		}
		r.hear(notice)
	}
}

func (r *Run) hear(notice Notice) {
	switch {
	case notice.Denial != nil:
		r.counted++
		r.listener.Reported(notice.Denial.refusal(), notice.Denial.Time)
	case notice.Made != nil:
		r.listener.Made(string(notice.Made))
	case notice.Refusals > r.counted:
		r.listener.Lost(notice.Refusals - r.counted)
		r.counted = notice.Refusals
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.heard = time.Now(); r.done < notice.Done && len(r.pending) > 0; r.done++ {
		r.pending, r.unsent, r.sent = r.pending[1:], r.unsent-len(r.pending[0]), max(r.sent-1, 0)
		r.changed.Broadcast()
	}
}

// reconnect returns nil once the run is closed, or the service no longer knows it.
func (r *Run) reconnect() *Connection {
	closed := false
	r.change(func() { r.current, r.sent, r.heard, closed = nil, 0, time.Now(), r.closed })
	for pause := time.Duration(0); !closed; pause = redialPause {
		time.Sleep(pause)
		c, err := connectOnce(r.dial)
		if err == nil {
			if _, err = c.ask(Request{Resume: r.begun.Ticket}); err != nil {
				c.Close()
			}
		}
		_, refused := errors.AsType[refusedError](err)
		r.change(func() {
			if closed = r.closed; err == nil && !closed {
				r.current, r.heard = c, time.Now()
			}
			if refused && c != nil && r.ending { // it had ended the run, and only its answer was lost
				r.done, r.pending, closed = r.done+uint64(len(r.pending)), nil, true
			}
		})
		switch {
		case refused && c != nil && !closed:
			r.listener.Failed(fmt.Errorf("after its restart, %w", err))
			return nil
		case err == nil && closed:
			c.Close()
		case err == nil:
			return c
		}
	}
	return nil
}
