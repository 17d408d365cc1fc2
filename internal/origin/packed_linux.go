package origin

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"hash"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"enforce/policy"
)

// packedRefs caches a repository's packed-refs, which the owner may rewrite during a run.
type packedRefs struct {
	path string

	mu   sync.Mutex
	seen fs.FileInfo
	refs []string // sorted
}

// Packed implements [policy.Facts]. A file that cannot be read holds every ref.
func (p *packedRefs) Packed(ref string, kind policy.Kind) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.refresh(); err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	for name := ref; name != "."; name = path.Dir(name) {
		if _, found := slices.BinarySearch(p.refs, name); found {
			return true
		}
	}
	next, _ := slices.BinarySearch(p.refs, ref+"/")
	return kind != policy.Folder && next < len(p.refs) && strings.HasPrefix(p.refs[next], ref+"/")
}

// SameRefs reports whether another packed-refs file says what the present one does.
func (p *packedRefs) SameRefs(other string) bool {
	ours, err := digestRefs(p.path)
	theirs, unreadable := digestRefs(other)
	return (err == nil || errors.Is(err, fs.ErrNotExist)) && unreadable == nil && bytes.Equal(ours.Sum(nil), theirs.Sum(nil))
}

// digestRefs leaves out the header and the lines that peel tags, which add no ref.
func digestRefs(name string) (hash.Hash, error) {
	digest := sha256.New()
	file, err := os.Open(name)
	if err != nil {
		return digest, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		if line := lines.Bytes(); !bytes.HasPrefix(line, []byte("#")) && !bytes.HasPrefix(line, []byte("^")) {
			digest.Write(line)
			digest.Write([]byte{'\n'})
		}
	}
	return digest, lines.Err()
}

func (p *packedRefs) refresh() error {
	info, err := os.Stat(p.path)
	if err != nil || os.SameFile(info, p.seen) && info.ModTime().Equal(p.seen.ModTime()) && info.Size() == p.seen.Size() {
		return err
	}
	data, err := os.ReadFile(p.path)
	if err != nil {
		return err
	}
	p.seen, p.refs = info, nil
	for line := range strings.Lines(string(data)) {
		if _, ref, _ := strings.Cut(strings.TrimSpace(line), " "); strings.HasPrefix(ref, "refs/") {
			p.refs = append(p.refs, ref)
		}
	}
	slices.Sort(p.refs)
	return nil
}
