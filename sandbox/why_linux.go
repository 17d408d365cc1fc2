package sandbox

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"enforce/internal/broker"
)

// Why returns the latest denials of the run that this process is inside.
func Why() (string, error) {
	// Outside a run this fails, since the folder is no descriptor.
	fd, err := unix.Openat2(broker.WhyFolder, "why", &unix.OpenHow{Flags: unix.O_CLOEXEC})
	if err != nil {
		return "", errors.New("this is not inside a run; see earlier denials with: enforce audit show --decision deny")
	}
	file := os.NewFile(uintptr(fd), broker.WhyPath)
	defer file.Close()
	report, err := io.ReadAll(file)
	return string(report), err
}

func checkOutside() error {
	if _, err := Why(); err != nil {
		return nil //nolint:nilerr // only a run can answer
	}
	return errors.New("this is already inside a run, and a process can have only one seccomp listener; " +
		"run the command directly, or start the new run from outside")
}
