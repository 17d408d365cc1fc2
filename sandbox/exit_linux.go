package sandbox

import (
	"os"

	"enforce/internal/standin"
)

// Exit ends a program that stood in for its command, the way the command ended.
func (r Result) Exit() {
	if r.Status == Signalled {
		standin.EndLike(r.Signal)
	}
	os.Exit(r.ExitCode)
}
