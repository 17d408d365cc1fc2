// Package host finds out what a policy needs to know of this machine, and
// where enforce keeps its files.
package host

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"enforce/policy"
)

// SystemPolicy is the policy file that applies to every user.
const SystemPolicy = "/etc/enforce/policy.toml"

// Where the service keeps its files, unless it is told otherwise.
const (
	ServiceFolder = "/run/enforce"
	ServiceSocket = ServiceFolder + "/control.sock"
	ServiceState  = ServiceFolder + "/state"
	ServiceLog    = "/var/log/enforce/audit.jsonl"
)

// Environment is a set of environment variables.
type Environment map[string]string

// ParseEnvironment reads NAME=VALUE entries.
func ParseEnvironment(entries []string) Environment {
	env := make(Environment, len(entries))
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" {
			env[name] = value
		}
	}
	return env
}

// Entries returns sorted NAME=VALUE entries.
func (e Environment) Entries() []string {
	entries := make([]string, 0, len(e))
	for name, value := range e {
		entries = append(entries, name+"="+value)
	}
	slices.Sort(entries)
	return entries
}

// folder returns the variable's value if that is an absolute path, and otherwise the usual place.
func (e Environment) folder(variable string, usual ...string) string {
	if filepath.IsAbs(e[variable]) {
		return filepath.Clean(e[variable])
	}
	return filepath.Join(usual...)
}

// EntryVariable forces where the kernel's programs are attached.
const EntryVariable = "ENFORCE_BPF_ENTRY"

// Socket returns where the service is to be found.
func (e Environment) Socket() string { return cmp.Or(e["ENFORCE_SOCKET"], ServiceSocket) }

// Places are the folders of the user who calls enforce.
type Places struct{ Home, Config, State, Caches string }

// FindPlaces follows the XDG base directory variables.
func FindPlaces(env Environment) (Places, error) {
	home := env.folder("HOME")
	if home == "" {
		home = LookupAccount(strconv.Itoa(os.Geteuid())).Home
	}
	if home == "" {
		return Places{}, errors.New("there is no home folder, so its credentials cannot be found; set HOME to an absolute path")
	}
	return Places{
		Home:   home,
		Config: filepath.Join(env.folder("XDG_CONFIG_HOME", home, ".config"), "enforce"),
		State:  filepath.Join(env.folder("XDG_STATE_HOME", home, ".local", "state"), "enforce"),
		Caches: filepath.Join(env.folder("XDG_CACHE_HOME", home, ".cache"), "enforce"),
	}, nil
}

// UserPolicy is the user's own policy file.
func (p Places) UserPolicy() string { return filepath.Join(p.Config, "policy.toml") }

// AuditLog is the log that runs write by default.
func (p Places) AuditLog() string { return filepath.Join(p.State, "audit.jsonl") }

// Host is this machine, as one run sees it.
type Host struct {
	policy.Host
	Places Places
	Env    Environment
	// Account is the user whom the command runs as.
	Account Account
	// Ledger lists what the workspace's runs made in shared folders.
	Ledger string
	// Socket is where the service would be.
	Socket string

	links Links
	asked map[string]string // what the rules wanted of the environment
}

// Inspect describes the machine for a workspace. It changes nothing, and scans no tree.
// An empty user means the caller.
func Inspect(env Environment, workspace, user string) (*Host, error) {
	places, err := FindPlaces(env)
	if err != nil {
		return nil, err
	}
	h := &Host{Places: places, Env: env, links: NewLinks(), asked: map[string]string{}}
	h.Home, h.Links, h.Getenv = places.Home, h.links, h.getenv
	if err = h.findWorkspace(workspace); err != nil {
		return nil, err
	}
	caller := LookupAccount(strconv.Itoa(os.Geteuid()))
	if h.Account, err = chooseAccount(caller, user); err != nil {
		return nil, err
	}
	homes := []string{caller.Home, h.Account.Home}
	if invoker := env["SUDO_UID"]; invoker != "" {
		homes = append(homes, LookupAccount(invoker).Home)
	}
	for _, home := range homes {
		if home != h.Home && filepath.IsAbs(home) && !slices.Contains(h.OtherHomes, home) {
			h.OtherHomes = append(h.OtherHomes, home)
		}
	}
	h.Private = []string{filepath.Dir(SystemPolicy), filepath.Dir(ServiceLog), ServiceFolder, systemCaches + "/enforce", places.Config, places.State, places.Caches}
	for _, home := range append(h.OtherHomes, h.Home) {
		h.Private = append(h.Private, home+"/.config/enforce", home+"/.local/state/enforce", home+"/.cache/enforce")
	}
	slices.Sort(h.Private)
	h.Private = slices.Compact(h.Private)
	if h.Socket, err = h.Absolute(env.Socket()); err != nil {
		return nil, err
	}
	h.Control = slices.Compact([]string{ServiceSocket, h.Socket})
	h.Repository = findRepository(h.Workspace, h.Links)
	h.IgnoreCase = ignoresCase(h.Workspace) || ignoresCase(h.Workspace+"/.git")

	sum := sha256.Sum256([]byte(h.Workspace))
	name := fmt.Sprintf("%.40s-%x", filepath.Base(h.Workspace), sum[:8])
	h.Ledger = filepath.Join(places.State, "shared", name)
	caches := places.Caches
	if h.Account.Switched { // that user cannot enter the caller's home
		caches, name = env.folder("XDG_CACHE_HOME", systemCaches)+"/enforce", fmt.Sprintf("%s-%d", name, h.Account.UID)
	}
	caches, _ = h.Links.Resolve(caches)
	h.Cache = filepath.Join(caches, name)
	return h, nil
}

const systemCaches = "/var/cache"

func (h *Host) findWorkspace(given string) error {
	absolute, err := h.Absolute(cmp.Or(given, "."))
	if err != nil {
		return fmt.Errorf("finding the workspace: %w", err)
	}
	// The current folder was probably an earlier run's workspace. In the home folder, symlinks are the user's own.
	earlier := h.Host
	if current, _ := syscall.Getwd(); !policy.Within(h.Home, current) {
		earlier.Workspace = current
	}
	if h.Workspace, err = earlier.TrustedGrant(absolute, policy.Policy{}); err != nil {
		return fmt.Errorf("the workspace: %w", err)
	}
	if info, err := os.Stat(h.Workspace); err != nil || !info.IsDir() {
		return fmt.Errorf("the workspace %s is not a folder that can be entered; make it, or choose another with --workspace", absolute)
	}
	return nil
}

// Absolute makes a path from the command line absolute. It leaves ".." alone, since a symlink may come before it.
func (h *Host) Absolute(name string) (string, error) {
	if filepath.IsAbs(name) || name == "~" || strings.HasPrefix(name, "~/") {
		return h.Expand(name), nil
	}
	current, err := syscall.Getwd()
	return current + "/" + name, err
}

func ignoresCase(path string) bool {
	folder, name := filepath.Split(path)
	other := strings.ToUpper(name)
	if other == name {
		other = strings.ToLower(name)
	}
	theirs, err := os.Lstat(folder + other)
	if err != nil || other == name {
		return false
	}
	ours, err := os.Lstat(path)
	return err == nil && os.SameFile(ours, theirs)
}
