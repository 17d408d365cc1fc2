// Package control is what supervisors and the service say to each other: JSON
// lines on a unix socket.
//
// The service greets each connection with a [Hello]. For a run, the command's
// process then announces itself, and the supervisor sends a [Begin]. From then
// on each [Request] is numbered, and sent again after a reconnection unless the
// service has said that it is done. Versions may add fields; [Version] changes
// only if the two sides could misunderstand each other.
package control

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"time"

	"enforce/audit"
	"enforce/bpf"
	"enforce/internal/cgroup"
	"enforce/internal/host"
	"enforce/internal/refusal"
	"enforce/policy"
)

const (
	// Version numbers the protocol.
	Version = 1
	// MaxLine bounds a message.
	MaxLine = 8 << 20
	// Announcement is the Request that the command's process sends. The kernel vouches for who sent it.
	Announcement = `{"join":true}` + "\n"
)

// Hello says what the service offers this caller.
type Hello struct {
	Version int `json:"version"`
	// Entry is where its programs are attached, if anywhere. Lacking says why that is not better.
	Entry   bpf.Entry `json:"entry,omitzero"`
	Lacking string    `json:"lacking,omitzero"`
	// Log and State are its own files.
	Log   string `json:"log,omitzero"`
	State string `json:"state,omitzero"`
	// Events is the number of the log's last event.
	Events uint64 `json:"events,omitzero"`
	// Deny and Protect are added to every run.
	Deny    []policy.Pattern `json:"deny,omitzero"`
	Protect []policy.Pattern `json:"protect,omitzero"`
}

// Request is a message to the service. It has one of its fields, and perhaps a Number.
type Request struct {
	Join   bool       `json:"join,omitzero"`
	Begin  *Begin     `json:"begin,omitzero"`
	Resume bpf.Ticket `json:"resume,omitzero"`
	Status bool       `json:"status,omitzero"`
	Log    *LogQuery  `json:"log,omitzero"`

	Number uint64       `json:"number,omitzero"`
	Event  *audit.Event `json:"event,omitzero"`
	// Drain is done once every refusal so far has been passed on.
	Drain bool `json:"drain,omitzero"`
	End   *End `json:"end,omitzero"`
}

// Begin registers a run. Without a process that has joined, it can only be a record of a failed start.
type Begin struct {
	Run       string      `json:"run"`
	Guard     string      `json:"guard"`
	Mode      policy.Mode `json:"mode"`
	Workspace string      `json:"workspace"`
	UID       int         `json:"uid"`
	// Events are those of the run so far.
	Events []audit.Event `json:"events,omitzero"`
	Kernel *Kernel       `json:"kernel,omitzero"`
	Cgroup *Limits       `json:"cgroup,omitzero"`
}

// Kernel asks the service's programs to hold the run, or to report on it.
type Kernel struct {
	Snapshot host.Snapshot `json:"snapshot"`
	Share    bpf.Share     `json:"share"`
	// Secrets are to be kept out of the log.
	Secrets [][]byte `json:"secrets,omitzero"`
}

// Limits asks for a cgroup. Its units are those of [policy.Limits].
type Limits struct {
	CPU    int64 `json:"cpu"`
	Memory int64 `json:"memory"`
	Pids   int64 `json:"pids"`
}

// End closes a run.
type End struct {
	// Survivors says that some of its processes may be left.
	Survivors bool `json:"survivors,omitzero"`
}

// LogQuery asks for the caller's events in the service's log.
type LogQuery struct {
	// Follow asks instead for those after the one numbered After, as they come.
	Follow bool   `json:"follow,omitzero"`
	After  uint64 `json:"after,omitzero"`
}

// Notice is a message from the service. It has one of its fields.
type Notice struct {
	Error  string `json:"error,omitzero"`
	Hello  *Hello `json:"hello,omitzero"`
	Joined bool   `json:"joined,omitzero"`
	Begun  *Begun `json:"begun,omitzero"`
	// Done is the Number of the last request that has been carried out.
	Done   uint64  `json:"done,omitzero"`
	Denial *Denial `json:"denial,omitzero"`
	// Made is a new entry of a shared folder.
	Made []byte `json:"made,omitzero"`
	// Refusals is how many the kernel had made at a Drain. Those that have not come by now never will.
	Refusals uint64 `json:"refusals,omitzero"`

	Run  *RunStatus `json:"run,omitzero"`
	Line []byte     `json:"line,omitzero"`
	// Last ends a list of runs or of lines.
	Last bool `json:"last,omitzero"`
}

// Begun answers Begin and Resume.
type Begun struct {
	Ticket bpf.Ticket  `json:"ticket"`
	Loan   cgroup.Loan `json:"loan,omitzero"`
}

// Denial is a refusal that the kernel has reported. Names are bytes, since they need not be UTF-8.
type Denial struct {
	Time   time.Time `json:"time"`
	PID    int       `json:"pid"`
	Exe    []byte    `json:"exe"`
	Argv   []string  `json:"argv,omitzero"`
	Op     policy.Op `json:"op"`
	Target []byte    `json:"target"`
	Probe  bool      `json:"probe,omitzero"`
	Rule   []byte    `json:"rule"`
	Flag   string    `json:"flag,omitzero"`
	Needs  []byte    `json:"needs,omitzero"`
	Advice string    `json:"advice,omitzero"`
}

// NewDenial prepares a refusal to be sent.
func NewDenial(d refusal.Denial, moment time.Time) *Denial {
	return &Denial{
		moment, d.PID, []byte(d.Exe), d.Argv, d.Op, []byte(d.Target), d.Probe,
		[]byte(d.Decision.Rule), d.Decision.Flag, []byte(d.Decision.Needs), d.Decision.Advice,
	}
}

func (d *Denial) refusal() refusal.Denial {
	return refusal.Denial{
		Op: d.Op, Target: string(d.Target), PID: d.PID, Exe: string(d.Exe), Argv: d.Argv, Probe: d.Probe,
		Decision: policy.Decision{Rule: string(d.Rule), Flag: d.Flag, Needs: policy.Pattern(d.Needs), Advice: d.Advice},
	}
}

// Line encodes a message.
func Line[Message Request | Notice](message Message) []byte {
	line, err := json.Marshal(message)
	if err != nil {
		panic(err) // every field of the two has a JSON form
	}
	return append(line, '\n')
}

// Reader decodes one side's messages.
type Reader[Message Request | Notice] struct{ lines *bufio.Scanner }

// NewReader reads no further than it must, unless more has already arrived.
func NewReader[Message Request | Notice](from io.Reader) Reader[Message] {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, MaxLine)
	// A sender that was killed may have left half a line.
	lines.Split(func(data []byte, _ bool) (int, []byte, error) { return bufio.ScanLines(data, false) })
	return Reader[Message]{lines}
}

// Read returns the next message, or [io.EOF].
func (r Reader[Message]) Read() (message Message, err error) {
	if r.lines.Scan() {
		if err = json.Unmarshal(r.lines.Bytes(), &message); err != nil {
			err = refusedError("a message is malformed: " + err.Error())
		}
		return message, err
	}
	if err = r.lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return message, errors.New("a message is longer than 8 MiB; use fewer rules")
	} else if err == nil {
		err = io.EOF
	}
	return message, err
}
