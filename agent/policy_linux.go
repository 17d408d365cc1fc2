package agent

import (
	"sync"

	"golang.org/x/sys/unix"

	"enforce/internal/host"
	"enforce/policy"
)

// systemPolicy is the machine's policy file, read again whenever it has changed.
type systemPolicy struct {
	path string

	mu    sync.Mutex
	read  unix.Stat_t // the file as it was then
	files policy.Files
}

// current fails for a file that does not load: its rules are unknown, so no run may start.
// Only the usual file may be absent.
func (p *systemPolicy) current() (policy.Files, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var now unix.Stat_t
	if unix.Stat(p.path, &now) == nil && now.Ino == p.read.Ino && now.Ctim == p.read.Ctim && now.Size == p.read.Size {
		return p.files, nil
	}
	loaded, err := host.ReadPolicy(p.path)
	if err != nil && (p.path != host.SystemPolicy || !host.IsAbsent(p.path, err)) {
		return policy.Files{}, err
	}
	p.read, p.files = now, loaded.Files
	return p.files, nil
}
