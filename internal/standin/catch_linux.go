package standin

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// caughtPipe is where the handler writes each signal's number.
var caughtPipe int //nolint:unused // the handler reads it

// handlerAddress returns the signal handler, which is a few instructions of assembly.
func handlerAddress() uint64

// catch returns a pipe with a byte for each signal that arrives. It bypasses
// os/signal, which wakes another thread twice for every signal that it is
// asked to watch: for this many, that would take longer than the rest of the start.
func catch(signals []syscall.Signal) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	caughtPipe = ends[1]
	ours := swapAction(unix.SIGURG, nil) // Go's own, for its flags and its way back from a handler
	ours.handler = handlerAddress()
	for _, sig := range signals {
		// An ignored signal stays so, and the command inherits that, as under nohup.
		if swapAction(sig, nil).handler != ignore {
			swapAction(sig, &ours)
		}
	}
	return os.NewFile(uintptr(ends[0]), "signals"), nil
}

// action is the kernel's struct sigaction. Its zero value is the default action.
type action struct {
	handler uint64
	rest    [3]uint64
}

const ignore = 1 // SIG_IGN

// swapAction sets a signal's action, unless next is nil, and returns the one before.
func swapAction(sig syscall.Signal, next *action) (before action) {
	const sigsetSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(&before)), sigsetSize, 0, 0)
	return before
}
