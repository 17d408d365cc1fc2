package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// longestTempBase leaves room for socket names, whose paths end at 108 bytes.
const longestTempBase = 40

// ChooseTemp names the run's temporary folder.
func (h *Host) ChooseTemp(name string) {
	base, _ := h.Links.Resolve(h.Env.folder("TMPDIR", "/tmp"))
	if info, err := os.Stat(base); err != nil || !info.IsDir() || len(base) > longestTempBase || h.Account.Switched {
		base, _ = h.Links.Resolve("/tmp")
	}
	h.Temp = filepath.Join(base, name)
}

// MakeFolders makes the run's temporary folder and the workspace's cache.
func (h *Host) MakeFolders() error {
	if err := h.makeOwn(h.Temp); err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder that you can write to", err)
	}
	if info, err := os.Lstat(h.Cache); err == nil && info.IsDir() {
		return nil
	}
	parents := fs.FileMode(0o700)
	if h.Account.Switched {
		parents = 0o711
	}
	err := os.MkdirAll(filepath.Dir(h.Cache), parents)
	if err == nil {
		err = h.makeOwn(h.Cache)
	}
	if info, _ := os.Lstat(h.Cache); err != nil && (info == nil || !info.IsDir()) {
		h.Cache = h.Temp // a service account has no home to keep one in
	}
	return nil
}

func (h *Host) makeOwn(folder string) error {
	if err := os.Mkdir(folder, 0o700); err != nil || !h.Account.Switched {
		return err
	}
	return os.Lchown(folder, h.Account.UID, h.Account.GID)
}

// RemoveTemp removes the run's temporary folder, even where the run has taken its own permissions away.
func (h *Host) RemoveTemp() error {
	if err := os.RemoveAll(h.Temp); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	err := os.Chmod(h.Temp, 0o700)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(h.Temp)
	if err != nil {
		return err
	}
	defer root.Close()
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(name, 0o700) // what still cannot be removed is reported below
		}
		return nil
	})
	return os.RemoveAll(h.Temp)
}
