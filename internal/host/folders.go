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
	if !isFolder(h.Cache) {
		// Whether this fails, or another run gets there first, only the outcome counts.
		if _ = os.MkdirAll(filepath.Dir(h.Cache), 0o700); h.Account.Switched {
			_ = os.Chmod(filepath.Dir(h.Cache), 0o711)
		}
		_ = h.makeOwn(h.Cache)
	}
	if !isFolder(h.Cache) || h.Account.Switched && !canEnter(h.Cache) {
		h.Cache = h.Temp // as for a service account, which has no home to keep one in
	}
	return nil
}

// MakePublic makes a folder, and those above it, that anybody may enter whatever the umask is. It leaves existing ones alone.
func MakePublic(folder string) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err := MakePublic(filepath.Dir(folder))
	if err == nil {
		err = os.Mkdir(folder, 0o755)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(folder, 0o755)
}

func isFolder(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.IsDir()
}

// canEnter reports whether anybody may pass through the folders above this one.
func canEnter(folder string) bool {
	for above := filepath.Dir(folder); above != folder; folder, above = above, filepath.Dir(above) {
		if info, err := os.Stat(above); err != nil || info.Mode()&0o001 == 0 {
			return false
		}
	}
	return true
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

// ShareCrates links the owner's cargo settings into the workspace's cargo home.
// Offline it links the owner's downloads too, which the run can only read; online they make way for its own.
// A link that cannot be made only means that cargo must download.
func (h *Host) ShareCrates(online bool) {
	theirs := h.Env.folder("CARGO_HOME", h.Home, ".cargo")
	if h.Account.Switched || !exists(theirs) {
		return
	}
	cache, err := os.OpenRoot(h.Cache) // an earlier run may have left symlinks in it
	if err != nil {
		return
	}
	defer cache.Close()
	for name, download := range map[string]bool{"config.toml": false, "bin": false, "registry/index": true, "registry/cache": true, "git/db": true} {
		link, target := "cargo/"+name, theirs+"/"+name
		if !exists(target) {
			continue
		}
		switch found, err := cache.Readlink(link); {
		case download && online && found == target:
			_ = cache.Remove(link)
		case (!download || !online) && os.IsNotExist(err):
			_ = cache.MkdirAll(filepath.Dir(link), 0o700)
			_ = cache.Symlink(target, link)
		}
	}
}
