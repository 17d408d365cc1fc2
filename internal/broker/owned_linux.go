package broker

import (
	"bytes"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"enforce/internal/proc"
)

type ownedKind uint8

const (
	boundTCP ownedKind = iota
	listeningTCP
	boundUDP
	madeUDP // by its inode number
	unixSocket
	terminal
)

// ownedKey is an address at which the run has something open.
type ownedKey struct {
	kind    ownedKind
	address netip.AddrPort
	name    string
	// socketType is set for an abstract name, of which the kernel keeps one for each type.
	socketType int
}

// registry knows which addresses are the run's own at this moment. Once the run
// closes a socket, its address may go to an outside service, so the answer must
// not outlast it. Holding a copy would keep it open. An epoll set holds none,
// and drops an entry when its file is closed for the last time.
type registry struct {
	mu      sync.Mutex
	epoll   int // 0 until first needed
	entries map[ownedKey][]int32
	next    int32
	tokens  map[uint64]int32 // by socket inode, so that one socket can have several keys
	hungUp  map[int32]bool
	pruneAt int
}

func (r *registry) add(key ownedKey, fd int) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.epoll == 0 {
		epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			return err
		}
		r.epoll, r.entries, r.tokens, r.hungUp = epoll, map[ownedKey][]int32{}, map[uint64]int32{}, map[int32]bool{}
	}
	if int(r.next) >= r.pruneAt {
		r.prune()
	}
	var stat unix.Stat_t
	if err = unix.Fstat(fd, &stat); err != nil {
		return err
	}
	token, known := r.tokens[stat.Ino]
	if !known || key.kind == terminal { // all pseudo-terminal masters share one inode
		r.next++
		token = r.next
		r.tokens[stat.Ino] = token
	} else if key.kind == boundUDP && slices.Contains(r.entries[key], token) {
		return nil
	}
	event := unix.EpollEvent{Events: unix.EPOLLONESHOT, Fd: token}
	if err = unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, fd, &event); errors.Is(err, unix.EEXIST) {
		err = unix.EpollCtl(r.epoll, unix.EPOLL_CTL_MOD, fd, &event)
	}
	if delete(r.hungUp, token); err == nil && !slices.Contains(r.entries[key], token) {
		r.entries[key] = append(r.entries[key], token)
	}
	return err
}

func (r *registry) holds(key ownedKey) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.entries[key]) == 0 {
		return false
	}
	r.prune()
	// A listener that was shut down is still open, but no longer has its port.
	return slices.ContainsFunc(r.entries[key], func(token int32) bool { return key.kind != listeningTCP || !r.hungUp[token] })
}

// drop forgets the addresses of a socket.
func (r *registry) drop(fd int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil {
		return
	}
	for key, tokens := range r.entries {
		if key.kind != unixSocket && key.kind != madeUDP {
			r.entries[key] = slices.DeleteFunc(tokens, func(token int32) bool { return token == r.tokens[stat.Ino] })
		}
	}
}

// prune forgets the files that have been closed.
func (r *registry) prune() {
	var events [64]unix.EpollEvent
	for n := len(events); n == len(events); {
		n, _ = unix.EpollWait(r.epoll, events[:], 0)
		for _, event := range events[:max(n, 0)] {
			r.hungUp[event.Fd] = true
		}
	}
	open := map[int32]bool{}
	listing, _ := proc.ReadTable("/proc/self/fdinfo/" + strconv.Itoa(r.epoll)) // unreadable, it owns nothing
	for line := range bytes.Lines(listing) {
		if _, rest, ok := bytes.Cut(line, []byte("data:")); ok {
			token, _ := strconv.ParseInt(string(bytes.Fields(rest)[0]), 16, 32)
			open[int32(token)] = true
		}
	}
	for key, tokens := range r.entries {
		if r.entries[key] = slices.DeleteFunc(tokens, func(token int32) bool { return !open[token] }); len(r.entries[key]) == 0 {
			delete(r.entries, key)
		}
	}
	maps.DeleteFunc(r.tokens, func(_ uint64, token int32) bool { return !open[token] })
	maps.DeleteFunc(r.hungUp, func(token int32, _ bool) bool { return !open[token] })
	r.pruneAt = int(r.next) + len(open) + 256
}

func (r *registry) close() {
	if r.epoll != 0 {
		closeAll(r.epoll)
	}
}
