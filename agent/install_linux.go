package agent

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"enforce/bpf"
	"enforce/internal/cgroup"
	"enforce/internal/collector"
	"enforce/internal/host"
)

//go:embed enforce.service
var unitTemplate string

//go:embed enforce-runs.service
var keeperUnit []byte

const unitName = "enforce.service"

// Installation is where a service is installed on a machine with systemd.
type Installation struct {
	// Program is root's own copy. The one that installs may lie where a user or a run can replace it.
	Program string
	Unit    string
	State   string
	// Systemctl runs systemctl.
	Systemctl func(ctx context.Context, arguments ...string) error
}

// System is this machine's Installation.
func System() (Installation, error) {
	if os.Geteuid() != 0 {
		return Installation{}, errors.New("this needs root; run it with sudo")
	}
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return Installation{}, errors.New("this machine does not run systemd; have its own service manager start: enforce service run")
	}
	return Installation{"/usr/local/libexec/enforce/enforce", "/etc/systemd/system/" + unitName, host.ServiceState, systemctl}, nil
}

func systemctl(ctx context.Context, arguments ...string) error {
	if output, err := exec.CommandContext(ctx, "systemctl", arguments...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s: %w: %s", strings.Join(arguments, " "), err, strings.TrimSpace(string(output)))
	}
	return nil
}

func (i Installation) keeper() string { return filepath.Join(filepath.Dir(i.Unit), cgroup.Keeper) }

// Install copies this program, writes the units, and starts the service or restarts it. Live runs go on.
func (i Installation) Install(ctx context.Context, entry string) error {
	if _, err := bpf.ParseEntries(entry); err != nil {
		return err
	}
	command := i.Program + " service run"
	if entry != "" {
		command += " --entry " + entry
	}
	program, err := os.ReadFile("/proc/self/exe")
	if err == nil {
		err = replaceFile(i.Program, program, 0o755)
	}
	if err == nil {
		err = replaceFile(i.keeper(), keeperUnit, 0o644)
	}
	if err == nil {
		err = replaceFile(i.Unit, []byte(strings.Replace(unitTemplate, "{{.}}", command, 1)), 0o644)
	}
	for _, step := range [][]string{{"daemon-reload"}, {"enable", unitName}} {
		if err == nil {
			err = i.Systemctl(ctx, step...)
		}
	}
	if err != nil {
		return err
	}
	if err = i.Systemctl(ctx, "restart", unitName); err != nil {
		return fmt.Errorf("%w; see why with: journalctl -u %s", err, unitName)
	}
	return nil
}

// replaceFile never leaves half a file, and works while the old one is being executed.
func replaceFile(name string, content []byte, mode fs.FileMode) error {
	err := host.MakePublic(filepath.Dir(name))
	if err == nil {
		err = os.WriteFile(name+".new", content, mode)
	}
	if err == nil {
		err = os.Chmod(name+".new", mode)
	}
	if err != nil {
		return err
	}
	return os.Rename(name+".new", name)
}

// Uninstall stops the service and removes what Install made, but not the log. Live runs prevent that.
func (i Installation) Uninstall(ctx context.Context) error {
	if _, err := os.Stat(i.Unit); err != nil {
		return fmt.Errorf("the service is not installed: %w", err)
	}
	if err := collector.CheckIdle(i.State); err != nil {
		return err
	}
	if err := i.Systemctl(ctx, "disable", "--now", unitName); err != nil {
		return err
	}
	if err := collector.Clear(i.State); err != nil {
		return fmt.Errorf("the service has stopped, but: %w", err)
	}
	if _, err := os.Stat(i.keeper()); err == nil { // systemctl fails for a unit that it does not know
		if err = i.Systemctl(ctx, "stop", cgroup.Keeper); err != nil {
			return err
		}
	}
	// A service that was killed has left its socket, which would keep every run from starting.
	socket := filepath.Join(filepath.Dir(i.State), filepath.Base(host.ServiceSocket))
	err := errors.Join(os.RemoveAll(socket), os.RemoveAll(i.keeper()), os.Remove(i.Unit), os.RemoveAll(i.Program))
	_ = os.Remove(filepath.Dir(i.Program)) // unless somebody has put more there
	return errors.Join(err, i.Systemctl(ctx, "daemon-reload"))
}
