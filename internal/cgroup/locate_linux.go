package cgroup

import (
	"os"
	"path/filepath"
	"strings"

	"enforce/internal/proc"
	"enforce/policy"
)

// unifiedKey stands for the v2 hierarchy, whose line in /proc/self/cgroup names no controller.
const unifiedKey = ""

// Parents maps each controller to the folder that runs' cgroups are made in.
type Parents map[string]string

func ownCgroups() Parents { return cgroupsOf(proc.PID(os.Getpid())) }

func cgroupsOf(pid proc.PID) Parents {
	// Without these files no cgroup can be had, which the caller handles.
	membership, _ := proc.ReadTable(pid.Path("cgroup"))
	mounts, _ := proc.ReadTable("/proc/self/mountinfo")
	return locate(string(membership), string(mounts))
}

// locate maps each controller to the folder of the cgroup that this process is in.
func locate(membership, mounts string) map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	folders := map[string]string{}
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 || !strings.HasPrefix(system[0], "cgroup") {
			continue
		}
		root, point, controllers := mount[3], mount[4], system[2]
		if system[0] == "cgroup2" {
			controllers = unifiedKey
		}
		for controller := range strings.SplitSeq(controllers, ",") {
			// A container may see only its own part of the hierarchy.
			if path, ok := paths[controller]; ok && policy.Within(path, root) && !strings.HasPrefix(path, "/..") {
				folders[controller] = filepath.Join(point, strings.TrimPrefix(path, root))
			}
		}
	}
	return folders
}
