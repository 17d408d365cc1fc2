package broker

import "unsafe"

// restartAfterChildren installs each SIGCHLD handler with SA_RESTART.
//
// Until a worker has received a call, a signal interrupts it, and without that
// flag it fails with EINTR. No program expects that of kill or opendir: dash
// would leave a glob unexpanded whenever a background job ended at that moment.
// Calls that wait for signals, such as poll and sigsuspend, ignore the flag.
func (c *call) restartAfterChildren() error {
	const restart, lastSpecialHandler = 0x10000000, 1 // SA_RESTART, SIG_IGN
	action, err := readValue[struct{ handler, flags uint64 }](c, c.args[1])
	if err == nil && action.handler > lastSpecialHandler && action.flags&restart == 0 {
		// C libraries pass a copy on the stack. Failing to change it leaves things as they were.
		_ = writeValue(c, c.args[1]+uint64(unsafe.Offsetof(action.flags)), action.flags|restart)
	}
	return errProceed
}
