package policy

import (
	"slices"
	"strings"
)

var (
	outsideProcess = deny("processes: outside the run", "only processes that the run started are within reach")
	kernelSettings = deny("system: /proc, /sys and /dev are not changed", "do this step outside the run")
)

// decideSystem judges what the kernel makes up: devices, /proc and /sys.
func (r *Rules) decideSystem(q Request, facts Facts) (d Decision, decided bool) {
	inDev := Within(q.Path, "/dev") && !Within(q.Path, "/dev/shm")
	opens := q.Op == Read || q.Op == Write || q.Op == Exec
	switch {
	case q.Kind == BlockDevice && opens:
		return deny("system: block devices", "a raw disk would bypass every file rule; use a disk image"), true
	case q.Kind == CharDevice && inDev:
		return r.decideDevice(q, facts), true
	case q.Kind == CharDevice && opens:
		return deny("system: a device outside /dev", "use its name in /dev"), true
	}
	if d, decided = decideProcess(q, facts); decided || q.Op == Read || q.Op == Exec {
		return d, decided
	}
	return kernelSettings, inDev || Within(q.Path, "/proc") || Within(q.Path, "/sys")
}

func (r *Rules) decideDevice(q Request, facts Facts) Decision {
	opens := q.Op == Read || q.Op == Write
	switch {
	case opens && (slices.Contains(plainDevices, q.Path) || slices.Contains(terminalDevices, q.Path)):
		return allow("standard devices")
	case (opens || q.Op == Metadata) && facts.Origin(q.Path) == FromRun:
		return allow("the run's terminal")
	case !opens:
		return kernelSettings
	}
	grants, flag := []ruleSet{r.writable}, writeFlag
	if q.Op == Read {
		grants, flag = append(grants, r.readable), readFlag
	} else if protecting := r.protected.match(q.Path); protecting != nil {
		return protecting.decision
	}
	for _, set := range grants {
		if grant := set.match(q.Path); grant != nil && grant.namesDevices() {
			return grant.decision
		}
	}
	sensitive := slices.ContainsFunc(sensitiveDevices, func(prefix string) bool { return strings.HasPrefix(q.Path, prefix) })
	if r.policy.Mode == FullAccess && !sensitive {
		return allow("mode: " + string(FullAccess))
	}
	return deny("system: devices need a rule", "").withFlag(flag)
}

// namesDevices tells a rule written for devices from a wide one that merely contains them.
func (r *rule) namesDevices() bool {
	return strings.HasPrefix(r.anchor, "/dev/") || r.anchor == "/dev" && len(r.glob) > 0
}

// decideProcess judges the folders of /proc that belong to a process.
func decideProcess(q Request, facts Facts) (d Decision, decided bool) {
	rest, inProc := strings.CutPrefix(q.Path, "/proc/")
	pid, rest, _ := strings.Cut(rest, "/")
	if !inProc || pid == "" || strings.Trim(pid, "0123456789") != "" {
		return Decision{}, false
	}
	if thread, ok := strings.CutPrefix(rest, "task/"); ok {
		_, rest, _ = strings.Cut(thread, "/")
	}
	entry, _, _ := strings.Cut(rest, "/")
	reads := q.Op == Read || q.Op == Exec
	switch {
	case reads && slices.Contains(publicProcessFiles, entry):
		return allow("public facts about a process"), true
	case facts.Origin("/proc/"+pid) != FromRun:
		return outsideProcess, true
	case reads || q.Op == Write && entry != "net":
		return allow("the run's own process"), true
	}
	return kernelSettings, true
}
