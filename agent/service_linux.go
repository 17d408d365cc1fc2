package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"enforce/bpf"
	"enforce/internal/cgroup"
	"enforce/internal/collector"
	"enforce/internal/text"
)

// Service is a running service.
type Service struct {
	config    Config
	messages  io.Writer
	collector *collector.Collector
	socket    *socket
	accepting sync.WaitGroup
}

// Start returns once the service answers. It adopts the runs that an earlier
// one left, and writes what its administrator should know to messages.
func Start(config Config, messages io.Writer) (*Service, error) {
	s := &Service{config: config.withDefaults(), messages: messages}
	if os.Geteuid() != 0 {
		return nil, errors.New("the service needs root; start it with sudo")
	}
	entries, err := bpf.ParseEntries(s.config.Entry)
	for _, name := range []*string{&s.config.Socket, &s.config.Audit, &s.config.State} {
		if err == nil {
			*name, err = filepath.Abs(*name)
		}
	}
	system := &systemPolicy{path: s.config.Policy}
	// With a policy that does not load, it must still start: live runs need it.
	if _, broken := system.current(); err == nil && errors.Is(broken, os.ErrNotExist) {
		err = broken
	} else if broken != nil {
		s.say("new runs are refused until this is mended: " + broken.Error())
	}
	if err == nil {
		err = prepareSocket(s.config.Socket)
	}
	if err != nil {
		return nil, err
	}
	s.collector, err = collector.Open(collector.Config{
		State: s.config.State, Log: s.config.Audit, Entries: entries, Required: len(entries) == 1,
		Imposed: system.current, Cgroups: runsCgroups(), Warn: func(err error) { s.say(err.Error()) },
	})
	if err != nil {
		return nil, err
	}
	if err = s.collector.Note("started", s.Offer()); err == nil {
		s.socket, err = listen(s.config.Socket)
	}
	if err != nil {
		_, failed := s.collector.Close()
		return nil, errors.Join(err, failed)
	}
	if s.say(s.Offer()); s.collector.Lacking != nil && !s.collector.Entry.Decides() {
		s.say("there are no hooks: " + s.collector.Lacking.Error())
	}
	s.accepting.Go(func() { s.socket.accept(s.collector.Serve) })
	return s, nil
}

// keptVariable is set by the unit that Install writes.
const keptVariable = "ENFORCE_CGROUPS_KEPT"

func runsCgroups() cgroup.Parents {
	if os.Getenv(keptVariable) != "" {
		return cgroup.Kept()
	}
	return cgroup.Delegated()
}

func (s *Service) say(message string) {
	_, _ = fmt.Fprintln(s.messages, "enforce:", text.OneLine(message)) // there is nowhere else to say it
}

// Offer says in one line what runs get from the service.
func (s *Service) Offer() string {
	switch entry := s.collector.Entry; {
	case entry.Decides():
		return fmt.Sprintf("serving the bpf guard, with hooks at %s", entry)
	case entry == bpf.Reports:
		return "serving the broker guard, with the log, cgroups and Landlock's reports"
	}
	return "serving the broker guard, with the log and cgroups"
}

// Reload gives the live runs the policy file's present rules. New runs always get them.
func (s *Service) Reload() {
	kept, err := s.collector.Reload()
	detail := "live runs have the present rules"
	if len(kept) > 0 {
		detail = "these live runs keep some or all of their old rules until they end: " + strings.Join(kept, ", ")
	}
	if err != nil {
		detail = "nothing changed, and new runs are refused: " + err.Error()
	}
	s.say("reloaded: " + detail)
	if err = s.collector.Note("reloaded", detail); err != nil {
		s.say(err.Error())
	}
}

// Close stops the service. Live runs stay confined, and the next service adopts them.
// If one is about to start, set restarting: the socket then stays, so that new runs wait for it.
func (s *Service) Close(restarting bool) error {
	err := s.socket.close(restarting)
	s.accepting.Wait()
	err = errors.Join(err, s.collector.Note("stopped", ""))
	live, failed := s.collector.Close()
	if live > 0 {
		s.say(fmt.Sprintf("live runs (%d) stay confined; start the service again to collect their events", live))
	}
	return errors.Join(err, failed)
}
