package audit

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"
)

func TestFollow(t *testing.T) {
	const never = DefaultRotateAt
	empty := func(path string) error { return os.Truncate(path, 0) }
	keep := func(string) error { return nil }
	tear := func(path string) error {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, append(data, `{"v":1,"se`...), 0o600)
	}
	for name, c := range map[string]struct {
		rotateFirst, rotateLater int64
		change                   func(string) error
		later                    string
	}{
		"growth":                   {never, never, keep, "x y end"},
		"rotation":                 {1, 1, keep, "x y end"},
		"torn line":                {never, never, tear, "x end"},
		"replaced":                 {never, never, os.Remove, "x end"},
		"replaced beside parts":    {1, never, os.Remove, "x end"},
		"emptied, then shorter":    {never, never, empty, "end"},
		"emptied, then longer":     {never, never, empty, "v w x y z end"},
		"emptied beside the parts": {1, never, empty, "x end"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := newLog(t)
			add(t, path, c.rotateFirst, "a b c")
			// The deadline only turns a hang into a failure.
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			var got []string
			for record, err := range Follow(ctx, path, 1) {
				must(t, err)
				if record.Decision != Deny {
					continue
				}
				got = append(got, record.Target)
				if record.Target == "c" && len(got) == 2 {
					must(t, c.change(path))
					add(t, path, c.rotateLater, c.later)
				}
				if record.Target == "end" {
					cancel()
				}
			}
			equal(t, strings.Join(got, " "), "b c "+c.later)
		})
	}
}

func TestFollowMissesNothingOfABusyLog(t *testing.T) {
	path, written := newLog(t), make(chan error, 1)
	go func() { // Follow starts before the log exists
		w, err := Open(path)
		if err == nil {
			w.RotateAt = 2 << 10
			for n := 1; n <= 300 && err == nil; n++ {
				err = w.Append(Event{Count: n})
			}
			_ = w.Close()
		}
		written <- err
	}()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	var last Event
	for record, err := range Follow(ctx, path, 0) {
		must(t, err)
		equal(t, record.Seq, last.Seq+1)
		if last = record.Event; last.Count == 300 {
			break
		}
	}
	must(t, <-written)
	equal(t, last.Count, 300)
}
