package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/urfave/cli/v2"

	"enforce/internal/doctor"
	"enforce/internal/text"
	"enforce/sandbox"
)

const probeName = "doctor-probe"

func doctorCommand() *cli.Command {
	var guard sandbox.Guard
	return &cli.Command{
		Name:        "doctor",
		Usage:       "prove what this machine can enforce, and say how to get the rest",
		Description: "Each check is a real run against throwaway files and sockets. Exits with 1 if a guarantee does not hold.",
		Flags:       []cli.Flag{jsonFlag(), flag("guard", "examine `GUARD`: auto (default), bpf or broker", plain(&guard))},
		Action: func(c *cli.Context) error {
			self, err := os.Executable()
			if err = cmp.Or(arguments(c, 0, 0), err); err != nil {
				return err
			}
			report, err := doctor.Examine(c.Context, []string{self, probeName}, guard)
			if err != nil {
				return err
			}
			if c.Bool("json") {
				err = json.NewEncoder(c.App.Writer).Encode(report)
			} else {
				err = printReport(c.App.Writer, report)
			}
			if err == nil && !report.OK {
				return exitStatus(1)
			}
			return err
		},
	}
}

func printReport(out io.Writer, report doctor.Report) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "kernel %s, Landlock ABI %d, guard %s\n\n", report.Kernel, report.LandlockABI, report.Guard)
	fmt.Fprintln(table, "GUARANTEE\tHOLDS\tHELD BY\tEVIDENCE")
	var fixes []string
	for _, check := range report.Checks {
		holds := "NO"
		if check.Held {
			holds = "yes"
		} else if check.Optional {
			holds = "no"
		}
		if fix := text.OneLine(check.Fix); fix != "" {
			if !slices.Contains(fixes, fix) {
				fixes = append(fixes, fix)
			}
			holds += fmt.Sprintf(" [%d]", slices.Index(fixes, fix)+1)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", check.Name, holds, cmp.Or(check.By, "-"), check.Evidence)
	}
	for i, fix := range fixes {
		fmt.Fprintf(table, "\n[%d] %s\n", i+1, fix)
	}
	return table.Flush()
}

// probeCommand is what the doctor runs inside its boundaries.
func probeCommand() *cli.Command {
	return &cli.Command{
		Name:   probeName,
		Hidden: true,
		Action: func(c *cli.Context) error { return doctor.Probe(c.Args().Get(0), c.Args().Get(1)) },
	}
}
