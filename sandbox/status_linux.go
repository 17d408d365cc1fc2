package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"enforce/audit"
	"enforce/internal/control"
	"enforce/internal/host"
	"enforce/internal/proc"
	"enforce/policy"
)

func connectToService() (*control.Connection, error) {
	c, err := control.Connect(control.Socket(host.ParseEnvironment(os.Environ()).Socket()))
	if errors.Is(err, control.ErrAbsent) {
		err = ErrNoService
	}
	return c, err
}

// Live returns the caller's live runs, and for root everybody's. Without a
// service, it finds only those that write to the caller's default log.
func Live() (Overview, error) {
	c, err := connectToService()
	if errors.Is(err, ErrNoService) {
		runs, err := liveInLog()
		return Overview{Runs: append([]LiveRun{}, runs...)}, err
	} else if err != nil {
		return Overview{}, err
	}
	defer c.Close()
	overview := Overview{Service: &Service{Guard: Broker, Entry: string(c.Entry), Lacking: c.Lacking, Log: c.Log, Events: c.Events}, Runs: []LiveRun{}}
	if c.Entry.Decides() {
		overview.Service.Guard = BPF
	}
	for notice, err := range c.List(control.Request{Status: true}) {
		if err != nil {
			return Overview{}, err
		}
		if notice.Run != nil {
			overview.Runs = append(overview.Runs, *notice.Run)
		}
	}
	return overview, nil
}

func liveInLog() ([]LiveRun, error) {
	log, err := DefaultAuditLog()
	if err != nil {
		return nil, err
	}
	open := map[string]LiveRun{}
	for record, err := range audit.Read(log) {
		_, damaged := errors.AsType[*audit.Damage](err)
		switch run, known := open[record.Run]; {
		case errors.Is(err, fs.ErrNotExist) || damaged:
		case err != nil:
			return nil, err
		case record.Op == audit.Start && startedBy(proc.PID(record.PID), record.Time):
			open[record.Run] = LiveRun{
				Run: record.Run, Agent: record.Agent, UID: record.UID, Mode: policy.Mode(strings.TrimPrefix(record.Rule, "mode: ")),
				Guard: record.Guard, PID: record.PID, Workspace: record.Target, Argv: record.Argv, Started: record.Time,
			}
		case record.Op == audit.Exit:
			delete(open, record.Run)
		case known:
			run.Denials += record.Denials()
			open[record.Run] = run
		}
	}
	return slices.SortedFunc(maps.Values(open), func(a, b LiveRun) int { return strings.Compare(a.Run, b.Run) }), nil
}

// startedBy reports whether the process that has the pid now was already there at that moment.
func startedBy(pid proc.PID, moment time.Time) bool {
	stat, err := pid.Stat()
	return err == nil && !stat.Ended && time.Since(moment) <= proc.SinceBoot()-stat.Started+time.Second
}

// ServiceEvents yields the caller's events in the service's log, and for root everybody's.
// With follow set, it yields instead those after the one numbered after, as they come.
func ServiceEvents(ctx context.Context, follow bool, after uint64) iter.Seq2[audit.Record, error] {
	return func(yield func(audit.Record, error) bool) {
		for first := true; ctx.Err() == nil; first = false {
			more, err := listEvents(ctx, control.LogQuery{Follow: follow, After: after}, func(record audit.Record) bool {
				after = record.Seq
				return yield(record, nil)
			})
			// Whoever follows the log goes on after a restart.
			if err != nil && ctx.Err() == nil && (!follow || first && !errors.Is(err, control.ErrHungUp)) {
				yield(audit.Record{}, err)
				return
			}
			if !more || !follow {
				return
			}
			time.Sleep(time.Second)
		}
	}
}

func listEvents(ctx context.Context, query control.LogQuery, visit func(audit.Record) bool) (more bool, err error) {
	c, err := connectToService()
	if err != nil {
		return true, err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, c.Close)()
	for notice, err := range c.List(control.Request{Log: &query}) {
		record := audit.Record{Line: notice.Line, File: c.Log}
		if err == nil {
			err = json.Unmarshal(notice.Line, &record.Event)
		}
		if err != nil || !visit(record) {
			return err != nil && ctx.Err() == nil, err
		}
	}
	return true, nil
}
