package sandbox

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"enforce/audit"
	"enforce/internal/broker"
	"enforce/internal/refusal"
	"enforce/internal/secret"
	"enforce/policy"
)

// journal records one run, for the logs and for the summary. It is the guard's observer.
type journal struct {
	// end stops the run, because of err.
	end      func(err error)
	redactor secret.Redactor
	template audit.Event
	// forward, if set, sends an event to the service's log too.
	forward func(audit.Event)
	// drain, if set, returns once the kernel's refusals so far have been Reported.
	drain func() error
	// expected knows which of the kernel's refusals the broker has brought about.
	expected atomic.Pointer[broker.Broker]
	// The service has the kernel's refusals already, so they are folded apart from the broker's.
	brokered, reported audit.Folder

	writing  sync.Mutex
	log      *audit.Writer
	unusable error // why the log could not be begun

	mu      sync.Mutex
	summary refusal.Summary
	denials int
	lost    uint64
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
	j.brokered.Write, j.brokered.Failed = j.write, j.end
	j.reported.Write, j.reported.Failed = j.keep, j.end
	if j.forward != nil {
		j.forward(start)
	}
	j.writing.Lock()
	go func() {
		defer j.writing.Unlock()
		if j.log, j.unusable = audit.Open(path); j.unusable != nil {
			j.unusable = logFailure(j.unusable)
		} else if err := j.append(start); err != nil {
			j.unusable = errors.Join(err, j.log.Close())
		}
	}()
}

// begun waits for begin. Unless it fails, the caller closes the log.
func (j *journal) begun() error {
	j.writing.Lock()
	defer j.writing.Unlock()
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
	return errors.Join(j.brokered.Flush(), j.reported.Flush(), j.write(e))
}

// write puts an event in every log.
func (j *journal) write(e audit.Event) error {
	if j.forward != nil {
		j.forward(e)
	}
	return j.keep(e)
}

// keep puts an event in the caller's own log.
func (j *journal) keep(e audit.Event) error {
	j.writing.Lock()
	defer j.writing.Unlock()
	if j.unusable != nil {
		return j.unusable
	}
	return j.append(e)
}

func (j *journal) append(e audit.Event) error {
	e.Run, e.Agent, e.UID, e.Guard = j.template.Run, j.template.Agent, j.template.UID, j.template.Guard
	if e.PID == 0 {
		e.PID = os.Getpid()
	}
	return logFailure(j.log.Append(e))
}

// Denied returns only once the denial is in the log, or counted for it.
func (j *journal) Denied(d refusal.Denial) { j.add(&j.brokered, d, time.Time{}) }

// Reported takes a refusal that the kernel has made.
func (j *journal) Reported(d refusal.Denial, moment time.Time) {
	if b := j.expected.Load(); b != nil && b.Provoked(d, moment) {
		d.Probe = true
	}
	// The kernel asks whether a file may be made before it finds that the file is there, and then opens it.
	if d.Op == policy.Create && unix.Faccessat(unix.AT_FDCWD, d.Target, unix.F_OK, unix.AT_SYMLINK_NOFOLLOW) == nil {
		d.Probe = true
	}
	j.add(&j.reported, d, moment)
}

func (j *journal) add(folder *audit.Folder, d refusal.Denial, moment time.Time) {
	d = d.Redacted(j.redactor)
	j.mu.Lock()
	j.denials++
	j.summary.Add(d)
	j.mu.Unlock()
	e := d.Event()
	e.Time = moment
	if err := folder.Add(e); err != nil {
		j.end(err)
	}
}

// Lost takes the count of refusals whose events had to be dropped.
func (j *journal) Lost(count uint64) {
	j.mu.Lock()
	j.denials, j.lost = j.denials+int(count), j.lost+count
	j.mu.Unlock()
	if err := j.keep(audit.LostEvents(int(count), "the service could not pass them on")); err != nil {
		j.end(err)
	}
}

// Listening implements the guard's observer.
func (j *journal) Listening(port uint16) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.summary.Listening(port)
}

// Why implements the guard's observer.
func (j *journal) Why() string {
	if j.drain != nil {
		if err := j.drain(); err != nil {
			report, _ := j.report()
			return report + "enforce: " + err.Error() + ", so the latest denials may be missing\n"
		}
	}
	report, _ := j.report()
	return report
}

func (j *journal) report() (summary string, denials int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if summary = refusal.Report(j.summary.Groups()); j.lost > 0 {
		summary += fmt.Sprintf("enforce: %d more denials were counted, but not recorded one by one\n", j.lost)
	}
	return summary, j.denials
}

// Failed implements the guard's observer.
func (j *journal) Failed(err error) { j.end(err) }

// quietly runs f while this run does not hold the log's lock.
func (j *journal) quietly(f func()) {
	j.writing.Lock()
	defer j.writing.Unlock()
	f()
}
