package collector

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"enforce/bpf"
	"enforce/internal/host"
)

// alone is the Collector inside this process, for root's runs without the service.
var alone struct {
	sync.Mutex
	*Collector
	users int
}

// aloneStates holds a state folder for each such process. The pins outlast a
// process that is killed, so that its run gains nothing, and the next one clears them.
const aloneStates = host.ServiceFolder + "/alone"

// Alone returns this process's own Collector, which all its runs share. Call release when a run is over.
func Alone(entries []bpf.Entry) (c *Collector, release func() error, err error) {
	alone.Lock()
	defer alone.Unlock()
	if alone.users == 0 {
		if alone.Collector, err = openAlone(entries); err != nil {
			return nil, nil, err
		}
	}
	alone.users++
	return alone.Collector, releaseAlone, nil
}

func openAlone(entries []bpf.Entry) (c *Collector, err error) {
	used, _ := filepath.Glob(aloneStates + "/*/runs/*") // the pattern is well formed
	for next := 0; ; {
		state := filepath.Join(aloneStates, strconv.Itoa(next))
		if len(used) > 0 {
			state, used = filepath.Dir(filepath.Dir(used[0])), slices.Delete(used, 0, 1)
		} else {
			next++
		}
		if c, err = Open(Config{State: state, Entries: entries, Required: true, Few: true}); !errors.Is(err, ErrBusy) {
			return c, err
		}
	}
}

func releaseAlone() error {
	alone.Lock()
	defer alone.Unlock()
	if alone.users--; alone.users > 0 {
		return nil
	}
	live, err := alone.Close()
	if live > 0 {
		err = errors.Join(err, fmt.Errorf("hooks for %d runs, in %s", live, alone.State))
	}
	return err
}

// Dial connects to a Collector in this process.
func (c *Collector) Dial() (*os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	if err = unix.SetsockoptInt(ends[1], unix.SOL_SOCKET, unix.SO_PASSCRED, 1); err != nil {
		return nil, errors.Join(err, unix.Close(ends[0]), unix.Close(ends[1]))
	}
	c.Serve(ends[1])
	return os.NewFile(uintptr(ends[0]), "collector"), nil
}
