package control

import (
	"time"

	"enforce/policy"
)

// RunStatus describes a live run.
type RunStatus struct {
	Run   string      `json:"run"`
	Agent string      `json:"agent"`
	UID   int         `json:"uid"`
	Mode  policy.Mode `json:"mode"`
	Guard string      `json:"guard"`
	// PID is the supervisor's. Ending it ends the run.
	PID       int       `json:"pid"`
	Workspace string    `json:"workspace"`
	Argv      []string  `json:"argv"`
	Started   time.Time `json:"started"`
	Denials   int       `json:"denials"`
}
