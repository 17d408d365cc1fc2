package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"enforce/audit"
	"enforce/internal/text"
	"enforce/sandbox"
)

func auditCommand() *cli.Command {
	var filter audit.Filter
	filters := func(more ...cli.Flag) []cli.Flag {
		return append(more, jsonFlag(),
			&cli.BoolFlag{Name: "service", Usage: "read your events in the service's log; as root, everybody's", DisableDefaultText: true},
			flag("agent", "only events of the agent or user `NAME`", plain(&filter.Agent)),
			flag("run", "only events of the run whose id starts with `ID`", plain(&filter.Run)),
			flag("op", "only events of one `OP`, such as delete", oneOf(&filter.Op, audit.Ops...)),
			flag("decision", "only events with the `DECISION` allow or deny", oneOf(&filter.Decision, audit.Allow, audit.Deny, audit.DryRun)),
			flag("since", "only events since `WHEN`: 90m, 7d, 2027-01-02 or 2027-01-02T10:00:00Z", since(&filter.Since)),
		)
	}
	return &cli.Command{
		Name:  "audit",
		Usage: "read and verify the log",
		Subcommands: []*cli.Command{{
			Name: "show", Usage: "print the events, oldest first", ArgsUsage: "[FILE]", Flags: filters(),
			Action: withLog(func(c *cli.Context, log source) error { return show(c, log.read(c), filter) }),
		}, {
			Name: "tail", Usage: "print the last events, then new ones as they come", ArgsUsage: "[FILE]",
			Flags: filters(
				&cli.UintFlag{Name: "lines", Aliases: []string{"n"}, Value: 10, Usage: "start with the last `N` events"},
				&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Value: true, Usage: "wait for new events; --follow=false stops at the end"},
			),
			Action: withLog(func(c *cli.Context, log source) error { return tail(c, log, filter) }),
		}, {
			Name: "verify", Usage: "check that no event was edited, removed or moved; exit 1 if one was", ArgsUsage: "[FILE]",
			Flags: []cli.Flag{jsonFlag()}, Action: withLog(func(c *cli.Context, log source) error { return verify(c, log.file) }),
		}},
	}
}

func oneOf[T ~string](value *T, choices ...T) setter {
	return func(given string) error {
		if *value = T(strings.ToLower(given)); !slices.Contains(choices, *value) {
			return fmt.Errorf("use one of %s", choices)
		}
		return nil
	}
}

func since(moment *time.Time) setter {
	return func(given string) (err error) {
		span, err := time.ParseDuration(given)
		if days, bad := strconv.ParseUint(strings.TrimSuffix(given, "d"), 10, 16); bad == nil && strings.HasSuffix(given, "d") {
			span, err = time.Duration(days)*24*time.Hour, nil
		}
		*moment = time.Now().Add(-span)
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
			if err != nil {
				*moment, err = time.ParseInLocation(layout, given, time.Local)
			}
		}
		if err != nil {
			return errors.New("write it like 90m, 7d, 2027-01-02 or 2027-01-02T10:00:00Z")
		}
		return nil
	}
}

// source is a log file, or the caller's part of the service's log.
type source struct {
	file    string
	service bool
}

func (s source) read(c *cli.Context) iter.Seq2[audit.Record, error] {
	if s.service {
		return sandbox.ServiceEvents(c.Context, false, 0)
	}
	return audit.Read(s.file)
}

func (s source) follow(c *cli.Context, after uint64) iter.Seq2[audit.Record, error] {
	if s.service {
		return sandbox.ServiceEvents(c.Context, true, after)
	}
	return audit.Follow(c.Context, s.file, after)
}

func chooseLog(c *cli.Context) (log source, err error) {
	log = source{c.Args().First(), c.Bool("service")}
	if err = arguments(c, 0, 1); err == nil && log.service && log.file != "" {
		err = errors.New("--service reads the service's log; leave out that flag or the file")
	}
	if err != nil || log.service || log.file != "" {
		return log, err
	}
	log.file, err = sandbox.DefaultAuditLog()
	if _, absent := os.Stat(log.file); absent != nil { // then the service's is the only one to be meant
		overview, _ := sandbox.Live()
		log.service = overview.Service != nil
	}
	return log, err
}

func withLog(action func(c *cli.Context, log source) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		log, err := chooseLog(c)
		if err == nil {
			err = action(c, log)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("there is no log at %s; name the file that the runs wrote to", log.file)
		}
		return err
	}
}

func show(c *cli.Context, records iter.Seq2[audit.Record, error], filter audit.Filter) error {
	out := bufio.NewWriter(c.App.Writer)
	err := each(records, func(r audit.Record) error {
		if !filter.Match(r.Event) {
			return nil
		}
		_, err := out.WriteString(format(c, r))
		return err
	})
	return cmp.Or(err, out.Flush())
}

func tail(c *cli.Context, log source, filter audit.Filter) error {
	var last []string
	var seq uint64
	err := each(log.read(c), func(r audit.Record) error {
		if seq = r.Seq; filter.Match(r.Event) {
			last = append(last, format(c, r))
			last = last[max(0, len(last)-int(c.Uint("lines"))):]
		}
		return nil
	})
	if err != nil && (!errors.Is(err, fs.ErrNotExist) || !c.Bool("follow")) {
		return err
	}
	if _, err = io.WriteString(c.App.Writer, strings.Join(last, "")); err != nil || !c.Bool("follow") {
		return err
	}
	return each(log.follow(c, seq), func(r audit.Record) (err error) {
		if filter.Match(r.Event) {
			_, err = io.WriteString(c.App.Writer, format(c, r))
		}
		return err
	})
}

// each visits the events. A damaged line is reported, and does not hide those after it.
func each(records iter.Seq2[audit.Record, error], visit func(audit.Record) error) error {
	for record, err := range records {
		if _, damaged := errors.AsType[*audit.Damage](err); damaged {
			complain(err)
			continue
		}
		if err == nil {
			err = visit(record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func format(c *cli.Context, r audit.Record) string {
	if c.Bool("json") {
		return string(r.Line) + "\n"
	}
	return text.Visible(r.String()) + "\n"
}

func verify(c *cli.Context, log string) error {
	chain, err := audit.Verify(log)
	damage, broken := errors.AsType[*audit.Damage](err)
	if err != nil && !broken {
		return err
	}
	report := struct {
		Intact bool `json:"intact"`
		audit.Chain
		Problem string `json:"problem,omitempty"`
	}{Intact: !broken, Chain: chain}
	line := fmt.Sprintf("intact: %d events, numbered %d to %d; the last has the sum %s", chain.Events, chain.First, chain.Last, chain.Sum)
	if broken {
		report.Problem = damage.Error()
		line = "broken: " + report.Problem
	}
	if c.Bool("json") {
		err = json.NewEncoder(c.App.Writer).Encode(report)
	} else {
		_, err = fmt.Fprintln(c.App.Writer, text.Visible(line))
	}
	if err == nil && broken {
		return exitStatus(1)
	}
	return err
}
