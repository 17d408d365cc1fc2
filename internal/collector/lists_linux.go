package collector

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"enforce/audit"
	"enforce/internal/control"
)

// sees reports whether the caller may know of what was done as a user.
func (s *session) sees(uid int) bool { return s.uid() == 0 || s.uid() == uid }

func (s *session) listRuns() error {
	runs := s.list()
	slices.SortFunc(runs, func(a, b *run) int { return strings.Compare(a.Run, b.Run) })
	for _, r := range runs {
		status := r.RunStatus
		if status.Denials = int(r.denials.Load()); !s.sees(r.UID) {
			continue
		}
		if err := s.tell(control.Notice{Run: &status}); err != nil {
			return err
		}
	}
	return s.tell(control.Notice{Last: true})
}

func (s *session) listEvents(query control.LogQuery) error {
	s.mu.Lock()
	err := s.take(s.uid(), usage{readers: 1})
	s.mu.Unlock()
	if err != nil {
		return err
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.give(s.uid(), usage{readers: 1})
	}()
	ctx, hungUp := context.WithCancel(context.Background())
	defer hungUp()
	go func() {
		_, _ = io.Copy(io.Discard, s.file) // until either side closes it
		hungUp()
	}()
	records := audit.Read(s.Log)
	if query.Follow {
		records = audit.Follow(ctx, s.Log, query.After)
	}
	for record, err := range records {
		if _, damaged := errors.AsType[*audit.Damage](err); damaged {
			continue // it is nobody's, and audit verify shows it to root
		}
		if err == nil && s.sees(record.UID) {
			err = s.tell(control.Notice{Line: record.Line})
		}
		if err != nil || ctx.Err() != nil {
			return err
		}
	}
	return s.tell(control.Notice{Last: true})
}
