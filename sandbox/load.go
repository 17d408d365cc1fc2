package sandbox

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"enforce/internal/host"
	"enforce/policy"
)

// LoadPolicy merges the machine's policy, the user's and the given files, in
// that order. It also returns the files that it found.
func LoadPolicy(files ...string) (merged policy.Policy, found []string, err error) {
	places, err := host.FindPlaces(host.ParseEnvironment(os.Environ()))
	if err != nil {
		return merged, nil, err
	}
	standard := []string{host.SystemPolicy, places.UserPolicy()}
	for i, name := range append(standard, files...) {
		next, err := readPolicy(name)
		if i < len(standard) && isAbsent(name, err) {
			continue
		}
		if err != nil {
			return policy.Policy{}, nil, err
		}
		merged, found = merged.Merge(next), append(found, name)
	}
	return merged, found, nil
}

// isAbsent tells a policy that was never written from one that cannot be read, such as a broken symlink.
func isAbsent(name string, err error) bool {
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return false
	}
	_, err = os.Lstat(name)
	return err != nil
}

func readPolicy(name string) (policy.Policy, error) {
	file, err := os.Open(name)
	if err != nil {
		return policy.Policy{}, fmt.Errorf("reading a policy: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, policy.MaxFileSize+1))
	if err != nil {
		return policy.Policy{}, fmt.Errorf("reading a policy: %w", err)
	}
	return policy.Parse(name, data)
}

// DefaultAuditLog is the log that a run writes unless its Spec names another.
func DefaultAuditLog() (string, error) {
	places, err := host.FindPlaces(host.ParseEnvironment(os.Environ()))
	return places.AuditLog(), err
}
