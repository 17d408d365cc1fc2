package host

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"enforce/policy"
)

// ReadPolicy reads one policy file.
func ReadPolicy(name string) (policy.Policy, error) {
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

// IsAbsent tells a policy that was never written from one that cannot be read, such as a broken symlink.
func IsAbsent(name string, err error) bool {
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return false
	}
	_, err = os.Lstat(name)
	return err != nil
}
