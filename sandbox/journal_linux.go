package sandbox

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"enforce/audit"
	"enforce/internal/refusal"
	"enforce/internal/secret"
)

const (
	// foldFor is how long repeats of a denial are counted before they become one event.
	foldFor = time.Second
	// maxFolded bounds the distinct denials that are watched for repeats.
	maxFolded = 256
)

// journal records one run, for the log and for the summary. It is the guard's observer.
type journal struct {
	// end stops the run, because of err.
	end      func(err error)
	redactor secret.Redactor

	mu       sync.Mutex
	log      *audit.Writer
	unusable error // why the log could not be begun
	template audit.Event
	summary  refusal.Summary
	denials  int
	repeats  map[repeatKey]*audit.Event // Count is the repeats not yet written
	flush    *time.Timer
}

type repeatKey struct {
	op          audit.Op
	exe, target string
}

// newRunID returns a ULID, which sorts by time.
func newRunID() string {
	const digits, timeDigits = "0123456789ABCDEFGHJKMNPQRSTVWXYZ", 10
	var id [26]byte
	now := time.Now().UnixMilli()
	for i := range id {
		if id[i] = digits[rand.N(len(digits))]; i < timeDigits {
			id[i] = digits[now>>(5*(timeDigits-1-i))%32]
		}
	}
	return string(id[:])
}

// begin opens the log and writes the first event, while the caller goes on preparing the run.
func (j *journal) begin(path string, start audit.Event) {
	j.mu.Lock()
	go func() {
		defer j.mu.Unlock()
		if j.log, j.unusable = audit.Open(path); j.unusable != nil {
			j.unusable = logFailure(j.unusable)
		} else if err := j.write(start); err != nil {
			j.unusable = errors.Join(err, j.log.Close())
		}
	}()
}

// begun waits for begin. Unless it fails, the caller closes the log.
func (j *journal) begun() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.unusable
}

func logFailure(err error) error {
	if err != nil {
		return fmt.Errorf("the audit log cannot be written: %w; mend that, or choose another file with --audit", err)
	}
	return nil
}

// record writes an event of the run itself.
func (j *journal) record(e audit.Event) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return errors.Join(j.flushRepeats(), j.write(e))
}

func (j *journal) write(e audit.Event) error {
	if j.unusable != nil {
		return j.unusable
	}
	e.Run, e.Agent, e.UID, e.Guard = j.template.Run, j.template.Agent, j.template.UID, j.template.Guard
	if e.PID == 0 {
		e.PID = os.Getpid()
	}
	return logFailure(j.log.Append(e))
}

// Denied returns only once the denial is in the log, or counted for it.
func (j *journal) Denied(d refusal.Denial) {
	d.Target, d.Exe = j.redactor.Values(d.Target), j.redactor.Values(d.Exe)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.denials++
	j.summary.Add(d)
	key := repeatKey{audit.Op(d.Op), d.Exe, d.Target}
	if repeated := j.repeats[key]; repeated != nil && repeated.PID == d.PID {
		repeated.Count++
		return
	}
	var err error
	if j.repeats[key] != nil || len(j.repeats) == maxFolded {
		err = j.flushRepeats()
	}
	if j.repeats == nil {
		j.repeats, j.flush = map[repeatKey]*audit.Event{}, time.AfterFunc(foldFor, j.flushLater)
	}
	j.repeats[key] = &audit.Event{
		PID: d.PID, Exe: d.Exe, Op: key.op, Target: d.Target, Decision: audit.Deny, Rule: d.Decision.Rule, Hint: d.Decision.Hint(d.Target),
	}
	if err = errors.Join(err, j.write(*j.repeats[key])); err != nil {
		j.end(err)
	}
}

func (j *journal) flushLater() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.flushRepeats(); err != nil {
		j.end(err)
	}
}

func (j *journal) flushRepeats() (err error) {
	if j.repeats == nil {
		return nil
	}
	j.flush.Stop()
	for _, repeated := range j.repeats {
		if repeated.Count > 0 && err == nil {
			err = j.write(*repeated)
		}
	}
	j.repeats = nil
	return err
}

// Listening implements the guard's observer.
func (j *journal) Listening(port uint16) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.summary.Listening(port)
}

// Why implements the guard's observer.
func (j *journal) Why() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return refusal.Report(j.summary.Groups())
}

// Failed implements the guard's observer.
func (j *journal) Failed(err error) { j.end(err) }

// quietly runs f while this run does not hold the log's lock.
func (j *journal) quietly(f func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	f()
}
