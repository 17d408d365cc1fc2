package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"enforce/internal/text"
	"enforce/sandbox"
)

func policyCommand() *cli.Command {
	var flags boundaryFlags
	return &cli.Command{
		Name:  "policy",
		Usage: "look at the policy",
		Subcommands: []*cli.Command{{
			Name:        "show",
			Usage:       "print the policy that a run with these flags would get",
			Description: "The output is a policy file, with the built-in rules as comments. Secret values are masked.",
			Flags:       append(flags.list(), jsonFlag()),
			Action: func(c *cli.Context) error {
				if err := arguments(c, 0, 0); err != nil {
					return err
				}
				spec, err := flags.load()
				if err != nil {
					return err
				}
				return showPolicy(c, spec)
			},
		}},
	}
}

func showPolicy(c *cli.Context, spec sandbox.Spec) error {
	rules, err := sandbox.Rules(spec)
	if err != nil {
		return err
	}
	shown := rules.Policy().Masked()
	if c.Bool("json") {
		return json.NewEncoder(c.App.Writer).Encode(shown)
	}
	body, err := shown.TOML()
	if err != nil {
		return err
	}
	var out strings.Builder
	for _, source := range spec.Private {
		fmt.Fprintf(&out, "# from %s\n", text.Visible(source))
	}
	fmt.Fprintf(&out, "%s\n# Every file rule in force, the built-in ones included:\n", body)
	for _, line := range rules.Listing() {
		fmt.Fprintf(&out, "#   %s\n", text.Visible(line))
	}
	_, err = fmt.Fprint(c.App.Writer, out.String())
	return err
}
