package cgroup

import (
	"maps"
	"testing"
)

func TestLocate(t *testing.T) {
	const (
		other = "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n23 22 0:20 / /cg ro - tmpfs tmpfs ro,mode=755\n"
		v1    = "30 23 0:26 / /cg/memory rw shared:9 - cgroup cgroup rw,memory\n31 23 0:27 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
		v2    = "32 23 0:28 / /cg/unified rw shared:4 master:1 - cgroup2 cgroup2 rw,nsdelegate\n"
		part  = "33 23 0:29 /docker/ab /cg/pids rw - cgroup cgroup rw,pids\n"
	)
	for name, c := range map[string]struct {
		membership, mounts string
		want               map[string]string
	}{
		"v1": {"4:memory:/a\n3:cpu,cpuacct:/\n2:pids:/a\n", v1,
			map[string]string{"memory": "/cg/memory/a", "cpu": "/cg/cpu,cpuacct", "cpuacct": "/cg/cpu,cpuacct"}},
		"v2":                    {"0::/user.slice/a:b.scope\n", v2, map[string]string{unifiedKey: "/cg/unified/user.slice/a:b.scope"}},
		"hybrid":                {"4:memory:/a\n0::/b\n", v1 + v2, map[string]string{"memory": "/cg/memory/a", unifiedKey: "/cg/unified/b"}},
		"container":             {"2:pids:/docker/ab\n", part, map[string]string{"pids": "/cg/pids"}},
		"deeper in a container": {"2:pids:/docker/ab/job\n", part, map[string]string{"pids": "/cg/pids/job"}},
		"another container":     {"2:pids:/docker/abc\n", part, nil},
		"root of a namespace":   {"0::/\n", v2, map[string]string{unifiedKey: "/cg/unified"}},
		"outside the namespace": {"0::/../a\n", v2, nil},
		"not mounted":           {"0::/a\n", "", nil},
		"malformed":             {"junk\n", "junk - cgroup2\n", nil},
	} {
		if got := locate(c.membership, other+c.mounts); !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
