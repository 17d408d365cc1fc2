//go:build !linux

package agent

import (
	"context"
	"errors"
	"io"
)

var errNotLinux = errors.New("the service runs only on Linux")

// Run refuses, as this system has no service.
func Run(context.Context, Config, io.Writer) error { return errNotLinux }

// Installation is where a service is installed.
type Installation struct{}

// System refuses, as this system has no service.
func System() (Installation, error) { return Installation{}, errNotLinux }

// Install refuses, as this system has no service.
func (Installation) Install(context.Context, string) error { return errNotLinux }

// Uninstall refuses, as this system has no service.
func (Installation) Uninstall(context.Context) error { return errNotLinux }
