// Package thread chooses the thread that code runs on. On Linux each thread
// has its own credentials and Landlock domain, and may have its own umask.
package thread

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Disposable starts f on a thread that ends with it, so f may change the thread at will.
func Disposable(f func()) {
	go claim(f, nil)
}

func claim(f func(), claimed chan<- struct{}) {
	runtime.LockOSThread()
	if claimed != nil {
		close(claimed)
	}
	if unix.Gettid() != os.Getpid() {
		f()
		return
	}
	// The main thread never ends and stands for the whole process. Hold it until f has another.
	elsewhere := make(chan struct{})
	go claim(f, elsewhere)
	<-elsewhere
	runtime.UnlockOSThread()
}

// Ordinary runs f with the process's own credentials, whatever the calling thread has, and waits for it.
func Ordinary(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}
