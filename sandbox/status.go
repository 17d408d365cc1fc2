package sandbox

import (
	"errors"

	"enforce/internal/control"
)

// ErrNoService says that there is no service's socket.
var ErrNoService = errors.New("no service is running; start it with: sudo enforce service install")

// Overview is what is going on now.
type Overview struct {
	// Service is nil if there is none.
	Service *Service  `json:"service"`
	Runs    []LiveRun `json:"runs"`
}

// Service is what the root service offers.
type Service struct {
	// Guard is what [Auto] stands for.
	Guard Guard `json:"guard"`
	// Entry is where its programs are attached: "fmod_ret", "lsm", "reports" or nowhere.
	Entry string `json:"entry"`
	// Lacking says why the entries before that one could not be used.
	Lacking string `json:"lacking,omitempty"`
	Log     string `json:"log"`
	// Events is the number of the log's last event.
	Events uint64 `json:"events"`
}

// LiveRun describes a run that has not ended.
type LiveRun = control.RunStatus
