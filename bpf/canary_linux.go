package bpf

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"enforce/internal/warden"
	"enforce/landlock"
)

// canary has a process with no rights execute a program, and needs the kernel
// to refuse that and report it. Programs can load and attach, yet never run.
// Landlock refuses it too, unless the entry is one that would not then see it.
func (k *Kernel) canary() (err error) {
	abi, err := landlock.Probe()
	if err != nil {
		return err
	}
	load := landlock.Plan{}.Load
	if k.Entry == LSM {
		load = landlock.Fence{Open: true}.Load
	}
	ruleset, err := load(abi)
	if err != nil {
		return err
	}
	defer ruleset.Close()
	ticket := NewTicket()
	defer func() { err = errors.Join(err, k.Remove(ticket)) }()
	if err = k.Add(ticket, nil); err == nil && k.Entry.Decides() {
		err = k.maps["runs"].Put(ticket, &hooksRules{OnlyLoad: k.load})
	}
	if err != nil {
		return err
	}
	w, err := k.prepareCanary(ticket)
	if err != nil {
		return err
	}
	defer w.Close()
	err = w.Launch(warden.Command{Path: "/bin/sh", Args: []string{"sh", "-c", ":"}, Ruleset: ruleset.FD}, nil)
	switch tally := k.Tally(ticket); {
	case err == nil && k.Entry == LSM:
		return errors.New("the hooks are never called; add bpf to the kernel's lsm= boot parameter")
	case err == nil:
		return errors.New("the canary was not refused")
	case !errors.Is(err, unix.EACCES):
		return fmt.Errorf("the canary: %w", err)
	case tally.Sent == 0 && (tally.Lost == 0 || k.reader.AvailableBytes() < k.reader.BufferSize()/2): // runs may have filled it
		return errors.New("the canary's refusal was not reported")
	}
	return nil
}

func (k *Kernel) prepareCanary(ticket Ticket) (*warden.Warden, error) {
	ready, announce, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer ready.Close()
	defer announce.Close()
	w, err := warden.Prepare(warden.Process{CgroupFolder: -1, AnnounceOn: int(announce.Fd()), Announcement: "."})
	if err != nil {
		return nil, err
	}
	_, err = ready.Read(make([]byte, 1))
	for pid := range w.PID.Descendants() {
		pidfd, failed := unix.PidfdOpen(int(pid), 0)
		if err = errors.Join(err, failed); err == nil {
			err = errors.Join(k.Join(ticket, pid, pidfd), unix.Close(pidfd))
		}
	}
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}
