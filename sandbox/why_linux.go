package sandbox

import (
	"errors"
	"io/fs"
	"os"

	"enforce/internal/broker"
)

// Why returns the latest denials of the run that this process is inside.
func Why() (string, error) {
	report, err := os.ReadFile(broker.WhyPath)
	if errors.Is(err, fs.ErrNotExist) {
		return "", errors.New("this is not inside a run; see earlier denials with: enforce audit show --decision deny")
	}
	return string(report), err
}

func checkOutside() error {
	if _, err := Why(); err != nil {
		return nil //nolint:nilerr // only a run can answer
	}
	return errors.New("this is already inside a run, and a process can have only one seccomp listener; " +
		"run the command directly, or start the new run from outside")
}
