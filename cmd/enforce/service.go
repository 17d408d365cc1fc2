package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"enforce/agent"
	"enforce/internal/host"
)

func serviceCommand() *cli.Command {
	config := agent.Config{Socket: os.Getenv("ENFORCE_SOCKET"), Entry: os.Getenv(host.EntryVariable)}
	entry := flag("entry", "attach only at `ENTRY`: fmod_ret, lsm, reports or none (default: the first that works)", plain(&config.Entry))
	withoutArguments := func(action cli.ActionFunc) cli.ActionFunc {
		return func(c *cli.Context) error {
			if err := arguments(c, 0, 0); err != nil {
				return err
			}
			return action(c)
		}
	}
	return &cli.Command{
		Name:  "service",
		Usage: "the root service: hooks in the kernel, cgroups, and one log for every user's runs",
		Subcommands: []*cli.Command{{
			Name: "run", Usage: "serve in the foreground; SIGHUP reloads the policy",
			Flags: []cli.Flag{
				flag("socket", "listen at `PATH` (default: "+cmp.Or(config.Socket, host.ServiceSocket)+")", plain(&config.Socket)),
				flag("audit", "append every run's events to `FILE` (default: "+host.ServiceLog+")", plain(&config.Audit)),
				flag("state", "keep what a restart needs in `DIR` (default: "+host.ServiceState+")", plain(&config.State)),
				flag("policy", "impose the deny and protect rules of `FILE` (default: "+host.SystemPolicy+")", plain(&config.Policy)),
				entry,
			},
			Action: withoutArguments(func(c *cli.Context) error { return agent.Run(c.Context, config, c.App.ErrWriter) }),
		}, {
			Name: "install", Usage: "have systemd run this program as the service, now and at each boot; again, to upgrade",
			Flags: []cli.Flag{entry},
			Action: withoutArguments(onSystem("the service is running; check it with: enforce doctor", func(c *cli.Context, system agent.Installation) error {
				return system.Install(c.Context, config.Entry)
			})),
		}, {
			Name: "uninstall", Usage: "stop the service and remove it, but keep its log",
			Action: withoutArguments(onSystem("the service is removed; its log stays in "+host.ServiceLog, func(c *cli.Context, system agent.Installation) error {
				return system.Uninstall(c.Context)
			})),
		}},
	}
}

func onSystem(done string, action func(*cli.Context, agent.Installation) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		system, err := agent.System()
		if err == nil {
			err = action(c, system)
		}
		if err == nil {
			_, err = fmt.Fprintln(c.App.Writer, done)
		}
		return err
	}
}
