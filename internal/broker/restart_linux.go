package broker

import (
	"os"
	"path"
	"slices"
	"unsafe"
)

// forgetfulShells catch SIGCHLD without SA_RESTART, and never rely on its interrupting a call.
var forgetfulShells = []string{"dash", "ash", "busybox"}

// restartAfterChildren adds SA_RESTART to the SIGCHLD handler of those shells.
//
// Until a worker has received a call, a signal interrupts it, and without that
// flag it fails with EINTR. dash would then leave a glob unexpanded whenever a
// background job ended at that moment. Other programs are left alone: some
// block in read or accept, and count on the interruption.
func (c *call) restartAfterChildren() error {
	const restart, lastSpecialHandler = 0x10000000, 1 // SA_RESTART, SIG_IGN
	action, err := readValue[struct{ handler, flags uint64 }](c, c.args[1])
	if err != nil || action.handler <= lastSpecialHandler || action.flags&restart != 0 {
		return errProceed
	}
	if program, _ := os.Readlink(c.pid().Path("exe")); slices.Contains(forgetfulShells, path.Base(program)) {
		// C libraries pass a copy on the stack. Failing to change it leaves things as they were.
		_ = writeValue(c, c.args[1]+uint64(unsafe.Offsetof(action.flags)), action.flags|restart)
	}
	return errProceed
}
