// Command enforce runs programs inside a file and network boundary that the kernel holds.
//
// These settings skip runtime work that would only delay each start.
//
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
//go:debug decoratemappings=0
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/urfave/cli/v2"

	"enforce/internal/text"
	"enforce/sandbox"
)

// version is set by the Makefile.
var version string

func main() {
	runtime.MemProfileRate = 0
	os.Exit(execute(os.Args))
}

// exitStatus ends the program with that status, and has nothing more to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func execute(args []string) int {
	commands := []*cli.Command{runCommand()}
	if len(args) < 2 || args[1] != "run" { // a run does not wait for the other commands to be set up
		commands = append(commands, explainCommand(), whyCommand(), policyCommand(), auditCommand(), statusCommand(), serviceCommand(),
			doctorCommand(), probeCommand())
	}
	err := newApp(commands).Run(args)
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if err != nil {
		complain(err)
		return sandbox.ExitFailed
	}
	return 0
}

func complain(err error) {
	problems := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		problems = joined.Unwrap()
	}
	for _, problem := range problems {
		fmt.Fprintln(os.Stderr, "enforce:", text.OneLine(problem.Error()))
	}
}

func newApp(commands []*cli.Command) *cli.App {
	app := &cli.App{
		Name:    "enforce",
		Usage:   "run a program inside a file and network boundary that the kernel holds",
		Version: buildVersion(),
		Description: "By default a run may read everything but credentials, may change only its workspace,\n" +
			"and has no network. Try: enforce run -- sh -c 'ls; cat ~/.ssh/*'",
		Commands:                  commands,
		Action:                    unknownCommand,
		OnUsageError:              usageError,
		ExitErrHandler:            func(*cli.Context, error) {},
		DisableSliceFlagSeparator: true, // a path may hold a comma
	}
	prepare(app.Commands)
	return app
}

// prepare makes every command report bad usage in one way.
func prepare(commands []*cli.Command) {
	for _, command := range commands {
		command.HideHelpCommand = true
		if command.OnUsageError == nil {
			command.OnUsageError = usageError
		}
		if command.Action == nil {
			command.Action = unknownCommand
		}
		prepare(command.Subcommands)
	}
}

func usageError(c *cli.Context, err error, _ bool) error {
	// The flag package spells every flag with one dash.
	problem := strings.NewReplacer("for flag -", "for --", "defined: -", "defined: --", "argument: -", "argument: --").Replace(err.Error())
	return fmt.Errorf("%s; see %s --help", problem, c.Command.HelpName)
}

func unknownCommand(c *cli.Context) error {
	if c.NArg() == 0 {
		return cli.ShowSubcommandHelp(c)
	}
	return usageError(c, fmt.Errorf("there is no command %q", c.Args().First()), false)
}

// arguments checks how many a command was given.
func arguments(c *cli.Context, least, most int) error {
	if c.NArg() < least || c.NArg() > most {
		return usageError(c, fmt.Errorf("the usage is: %s [flags] %s, with the flags first", c.Command.HelpName, c.Command.ArgsUsage), false)
	}
	return nil
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}

func jsonFlag() cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: "print JSON", DisableDefaultText: true}
}
