package main

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"

	"enforce/sandbox"
)

func whyCommand() *cli.Command {
	return &cli.Command{
		Name:  "why",
		Usage: "inside a run: its latest denials, and what to do about each",
		Action: func(c *cli.Context) error {
			report, err := sandbox.Why()
			if err == nil {
				_, err = fmt.Fprint(c.App.Writer, cmp.Or(report, "enforce: nothing has been denied in this run\n"))
			}
			return err
		},
	}
}
