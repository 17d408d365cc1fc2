package origin

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// ledger lists what a workspace's runs made in shared folders. Each entry is a
// symlink whose text is the record, so concurrent runs need no lock.
//
// Its errors are dropped: without an entry, later runs are refused the file.
type ledger struct {
	folder string
	swept  bool
}

// sweepSize bounds the stale entries that one run clears.
const sweepSize = 64

func (l *ledger) entry(path string) string {
	return filepath.Join(l.folder, fmt.Sprintf("%x", sha256.Sum224([]byte(path))))
}

func record(path string, id ID) string {
	return fmt.Sprintf("1 %d %d %d %s", id.Device, id.Inode, id.Born, path)
}

func (l *ledger) has(path string, id ID) bool {
	text, err := os.Readlink(l.entry(path))
	return err == nil && text == record(path, id)
}

func (l *ledger) add(path string, id ID) bool {
	if id.Born == 0 {
		return false // a later file could not be told from this one
	}
	if !l.swept {
		l.swept = true
		_ = os.MkdirAll(l.folder, 0o700)
		l.sweep()
	}
	l.remove(path)
	return os.Symlink(record(path, id), l.entry(path)) == nil
}

func (l *ledger) remove(path string) { _ = unix.Unlink(l.entry(path)) }

// sweep clears entries whose files were removed from outside, as a reboot does.
func (l *ledger) sweep() {
	for path := range l.entries(sweepSize) {
		if _, err := os.Lstat(path); os.IsNotExist(err) {
			l.remove(path)
		}
	}
}

// entries yields at most limit of the listed files.
func (l *ledger) entries(limit int) iter.Seq2[string, ID] {
	return func(yield func(string, ID) bool) {
		folder, err := os.Open(l.folder)
		if err != nil {
			return
		}
		defer folder.Close()
		names, _ := folder.Readdirnames(limit)
		for _, name := range names {
			text, _ := os.Readlink(filepath.Join(l.folder, name))
			var id ID
			_, err := fmt.Sscanf(text, "1 %d %d %d", &id.Device, &id.Inode, &id.Born)
			if start := strings.IndexByte(text, '/'); err == nil && start >= 0 && !yield(text[start:], id) {
				return
			}
		}
	}
}
