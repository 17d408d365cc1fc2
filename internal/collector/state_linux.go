package collector

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"enforce/audit"
	"enforce/internal/host"
	"enforce/policy"
)

// ErrBusy says that another Collector has the state folder.
var ErrBusy = errors.New("another service uses this state folder")

func (c *Collector) lockState() (err error) {
	if policy.Within(c.State, host.ServiceFolder) { // every run looks for the socket there
		err = host.MakePublic(host.ServiceFolder)
	}
	if err == nil {
		err = os.MkdirAll(c.State, 0o700)
	}
	var lock *os.File
	if err == nil {
		lock, err = takeLock(c.State)
	}
	if c.Few && errors.Is(err, os.ErrNotExist) { // another process has just removed it
		return ErrBusy
	} else if err != nil {
		return err
	}
	c.lock = lock
	return os.MkdirAll(c.records(), 0o700)
}

func takeLock(state string) (*os.File, error) {
	// Whoever could write there could have us adopt, and so end, any process.
	var folder, named, locked unix.Stat_t
	if err := unix.Stat(state, &folder); err != nil {
		return nil, err
	} else if int(folder.Uid) != os.Geteuid() || folder.Mode&0o022 != 0 {
		return nil, fmt.Errorf("others than root can write to %s; choose another folder with --state", state)
	}
	// A root's run can read what is here, and so could lock it. It cannot open a write-only file.
	lock, err := os.OpenFile(filepath.Join(state, "lock"), os.O_WRONLY|os.O_CREATE, 0o200)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	removed := errors.Join(unix.Fstat(int(lock.Fd()), &locked), unix.Stat(lock.Name(), &named)) != nil || locked.Ino != named.Ino
	if errors.Is(err, unix.EWOULDBLOCK) || removed {
		err = fmt.Errorf("%s: %w", state, ErrBusy)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// openLog refuses a place where somebody else could change the log, or could lead us to another file.
func openLog(name string) (*audit.Writer, error) {
	for _, file := range []string{filepath.Dir(name), name, name + ".lock"} {
		var stat unix.Stat_t
		if unix.Stat(file, &stat) == nil && (int(stat.Uid) != os.Geteuid() || stat.Mode&0o002 != 0 && stat.Mode&unix.S_ISVTX == 0) {
			return nil, fmt.Errorf("others than root can write to %s; choose another file with --audit", file)
		}
	}
	return audit.Open(name)
}

func (c *Collector) unlockState() {
	if c.lock == nil {
		return
	}
	if c.Few && os.Remove(c.records()) == nil {
		for _, name := range []string{c.lock.Name(), c.State, filepath.Dir(c.State)} {
			_ = os.Remove(name) // a folder stays if another process has begun to use it
		}
	}
	c.warn(c.lock.Close())
}
