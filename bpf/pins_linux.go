package bpf

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const systemPins = "/sys/fs/bpf"

func isBPFFileSystem(folder string) bool {
	var system unix.Statfs_t
	return unix.Statfs(folder, &system) == nil && system.Type == unix.BPF_FS_MAGIC
}

func sharedPins(state string) string {
	sum := sha256.Sum256([]byte(state))
	return fmt.Sprintf("%s/enforce-%x", systemPins, sum[:8])
}

// PinFolder returns the folder for the pins that go with a state folder. Where the
// machine has mounted no BPF file system, it mounts one in the state folder.
func PinFolder(state string) (string, error) {
	mount := filepath.Join(state, "bpf")
	switch {
	case isBPFFileSystem(mount):
	case isBPFFileSystem(systemPins):
		return sharedPins(state), nil
	default:
		if err := os.MkdirAll(mount, 0o700); err != nil {
			return "", err
		}
		if err := unix.Mount("bpf", mount, "bpf", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=700"); err != nil {
			return "", fmt.Errorf("mounting a BPF file system at %s: %w", mount, err)
		}
	}
	return filepath.Join(mount, "enforce"), nil
}

// Unpin detaches whatever goes with a state folder. No run may be left that relies on it.
func Unpin(state string) (err error) {
	mount := filepath.Join(state, "bpf")
	if isBPFFileSystem(mount) {
		err = errors.Join(os.RemoveAll(filepath.Join(mount, "enforce")), unix.Unmount(mount, unix.MNT_DETACH))
	}
	if isBPFFileSystem(systemPins) {
		err = errors.Join(err, os.RemoveAll(sharedPins(state)))
	}
	_ = unix.Rmdir(mount) // most machines never had it
	return err
}
