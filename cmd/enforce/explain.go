package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"enforce/internal/text"
	"enforce/policy"
	"enforce/sandbox"
)

func explainCommand() *cli.Command {
	var flags boundaryFlags
	return &cli.Command{
		Name:        "explain",
		Usage:       "say whether a run could do something, and by which rule",
		ArgsUsage:   "OP TARGET",
		Description: fmt.Sprintf("OP is one of %s.\nTARGET is a path, or ADDRESS:PORT. Exits with 0 if allowed and 1 if denied.", policy.Ops),
		Flags:       append(flags.list(), jsonFlag()),
		Action: func(c *cli.Context) error {
			if err := arguments(c, 2, 2); err != nil {
				return err
			}
			op := policy.Op(strings.ToLower(c.Args().First()))
			if !slices.Contains(policy.Ops, op) {
				return fmt.Errorf("there is no operation %q; use one of %s", op, policy.Ops)
			}
			spec, err := flags.load()
			if err != nil {
				return err
			}
			d, target, err := sandbox.Explain(spec, op, c.Args().Get(1))
			if err != nil {
				return err
			}
			if err = printDecision(c, op, target, d); err == nil && !d.Allowed {
				return exitStatus(1)
			}
			return err
		},
	}
}

func printDecision(c *cli.Context, op policy.Op, target string, d policy.Decision) error {
	if c.Bool("json") {
		return json.NewEncoder(c.App.Writer).Encode(struct {
			Op      policy.Op `json:"op"`
			Target  string    `json:"target"`
			Allowed bool      `json:"allowed"`
			Rule    string    `json:"rule"`
			Hint    string    `json:"hint"`
		}{op, target, d.Allowed, d.Rule, d.Hint(target)})
	}
	line := fmt.Sprintf("allowed %s %s (%s)", op, target, d.Rule)
	if !d.Allowed {
		line = fmt.Sprintf("denied %s %s (%s): %s", op, target, d.Rule, d.Hint(target))
	}
	_, err := fmt.Fprintln(c.App.Writer, text.Visible(line))
	return err
}
