package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"enforce/policy"
	"enforce/sandbox"
)

func runCommand() *cli.Command {
	var flags boundaryFlags
	return &cli.Command{
		Name:      "run",
		Usage:     "run a command inside a boundary",
		ArgsUsage: "-- COMMAND [ARG...]",
		Description: "Exits as the command does: 128+N for signal N, 124 when a limit ended it, 125 when\n" +
			"enforce failed or refused to start, 126 and 127 as in a shell.\n" +
			"Flags that take a path or a target may be repeated.",
		Flags: append(flags.list(),
			flag("result", "write how the run ended to `FILE`, as JSON", plain(&flags.spec.Result)),
			&cli.BoolFlag{Name: "quiet", Usage: "print no summary of denials and limits", DisableDefaultText: true},
			&cli.BoolFlag{Name: "yes", Usage: "do not ask before danger-full-access", DisableDefaultText: true},
		),
		OnUsageError: func(c *cli.Context, err error, _ bool) error {
			_, err = sandbox.Refuse(flags.spec, usageError(c, err, false))
			return err
		},
		Action: func(c *cli.Context) error {
			result, err := run(c, &flags)
			if result.Summary != "" && !c.Bool("quiet") {
				fmt.Fprint(os.Stderr, result.Summary)
			}
			if err != nil {
				complain(err)
			}
			result.Exit()
			return nil
		},
	}
}

func run(c *cli.Context, flags *boundaryFlags) (sandbox.Result, error) {
	spec, err := flags.load()
	if err == nil && spec.Policy.Mode == policy.FullAccess && !c.Bool("yes") && !confirmFullAccess() {
		err = errors.New("danger-full-access was not confirmed; answer y, or give --yes")
	}
	if err != nil {
		return sandbox.Refuse(spec, err)
	}
	spec.Command, spec.StandIn = c.Args().Slice(), true
	spec.Stdin, spec.Stdout, spec.Stderr = os.Stdin, os.Stdout, os.Stderr
	return sandbox.Run(c.Context, spec)
}

// confirmFullAccess asks only where there is somebody to answer.
func confirmFullAccess() bool {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return true
	}
	fmt.Fprint(os.Stderr, "enforce: danger-full-access lets the command change any file of yours, credentials aside, and use the network. Go on? [y/N] ")
	answer := make([]byte, 256)
	n, _ := os.Stdin.Read(answer) // a terminal gives one line, and leaves the rest for the command
	word := strings.ToLower(strings.TrimSpace(string(answer[:n])))
	return word == "y" || word == "yes"
}
