package landlock

import (
	"fmt"
	"strings"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// Ruleset is a plan or a fence that has been loaded into the kernel.
type Ruleset struct {
	// FD is what the command passes to landlock_restrict_self.
	FD int

	handled  ll.RulesetAttr
	exact    bool
	readsAll bool
	granted  map[string]inode
}

type inode struct{ device, number uint64 }

func newRuleset(handled ll.RulesetAttr) (*Ruleset, error) {
	fd, err := ll.LandlockCreateRuleset(&handled, 0)
	if err != nil {
		return nil, fmt.Errorf("creating a Landlock ruleset: %w", err)
	}
	return &Ruleset{FD: fd, handled: handled, granted: make(map[string]inode, 64)}, nil
}

// Load builds the ruleset. Close it once the command has started; its methods keep working.
func (p Plan) Load(abi ABI) (*Ruleset, error) {
	r, err := newRuleset(abi.handled())
	if err != nil {
		return nil, err
	}
	r.exact = p.Exact
	for _, file := range p.Grants {
		if err := r.grant(file, ll.AccessFSReadFile|ll.AccessFSExecute, ll.AccessFSReadDir); err != nil {
			r.Close()
			return nil, fmt.Errorf("granting %s in Landlock: %w", file, err)
		}
	}
	return r, nil
}

func (r *Ruleset) grant(file string, access, ifFolder uint64) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, file, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil // it is gone or closed to us, and a missing grant gives nothing away
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err = unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		access |= ifFolder
	}
	r.granted[file] = inode{stat.Dev, stat.Ino}
	return ll.LandlockAddPathBeneathRule(r.FD, &ll.PathBeneathAttr{AllowedAccess: access, ParentFd: fd}, 0)
}

// Close releases the descriptor.
func (r *Ruleset) Close() {
	_ = unix.Close(r.FD) // it holds no data to lose
}

// Exact reports whether everything that the kernel lets the command read is allowed by the policy.
func (r *Ruleset) Exact() bool { return r.exact }

// ScopesSignals reports whether the ruleset keeps signals inside the run.
func (r *Ruleset) ScopesSignals() bool { return r.handled.Scoped&ll.ScopeSignal != 0 }

// Covers reports whether the kernel lets the command read and execute the resolved path.
func (r *Ruleset) Covers(file string) bool {
	if r.readsAll {
		return true
	}
	for end := len(file); end >= 0 && file != ""; end = strings.LastIndexByte(file[:end], '/') {
		root := file[:max(end, 1)]
		if granted, ok := r.granted[root]; ok {
			// A grant stays with the inode, which the path may no longer name.
			var stat unix.Stat_t
			if unix.Lstat(root, &stat) == nil && granted == (inode{stat.Dev, stat.Ino}) {
				return true
			}
		}
	}
	return false
}

// ConfineBind leaves the calling thread able to make sockets beneath the open
// folder only. The thread must be locked, and must end afterwards.
func ConfineBind(folder int) error {
	fd, err := ll.LandlockCreateRuleset(&ll.RulesetAttr{HandledAccessFS: ll.AccessFSMakeSock}, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err = ll.LandlockAddPathBeneathRule(fd, &ll.PathBeneathAttr{AllowedAccess: ll.AccessFSMakeSock, ParentFd: folder}, 0); err != nil {
		return err
	}
	if err = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	return ll.LandlockRestrictSelf(fd, 0)
}
