package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"enforce/internal/text"
	"enforce/sandbox"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:        "status",
		Usage:       "list the live runs: agent, mode, guard and denials",
		Description: "With the service, you see all your runs, and root sees everybody's. Without it, those that write to your default log.",
		Flags:       []cli.Flag{jsonFlag()},
		Action: func(c *cli.Context) error {
			overview, err := sandbox.Live()
			if err = cmp.Or(arguments(c, 0, 0), err); err != nil {
				return err
			}
			if c.Bool("json") {
				return json.NewEncoder(c.App.Writer).Encode(overview)
			}
			return printOverview(c.App.Writer, overview)
		},
	}
}

func printOverview(out io.Writer, overview sandbox.Overview) error {
	const longestCommand = 60
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if service := overview.Service; service == nil {
		fmt.Fprintln(table, "no service; runs get the broker guard")
	} else {
		fmt.Fprintf(table, "the service is running; runs get the %s guard, and are logged in %s\n", service.Guard, text.Visible(service.Log))
	}
	if len(overview.Runs) == 0 {
		fmt.Fprintln(table, "no live runs")
		return table.Flush()
	}
	fmt.Fprintln(table, "\nRUN\tAGENT\tMODE\tGUARD\tDENIALS\tPID\tAGE\tWORKSPACE\tCOMMAND")
	for _, run := range overview.Runs {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%d\t%s\t%s\t%.*s\n", text.Visible(run.Run), text.Visible(run.Agent), text.Visible(string(run.Mode)),
			text.Visible(run.Guard), run.Denials, run.PID, time.Since(run.Started).Round(time.Second), text.Visible(run.Workspace),
			longestCommand, text.Visible(strings.Join(run.Argv, " ")))
	}
	return table.Flush()
}
