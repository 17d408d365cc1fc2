package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"enforce/internal/lab"
)

// BenchmarkBesideBubblewrap times the built binary, the bare command and bubblewrap in turns, and
// as root also the binary with a service. Only ratios within one round mean much on a shared machine.
func BenchmarkBesideBubblewrap(b *testing.B) {
	lab.NeedTools(b, "bwrap", "go", "tar")
	l := lab.New(b)
	binary, err := filepath.Abs("../../bin/enforce")
	l.Must(err)
	goroot := strings.TrimSpace(l.Shell("go env GOROOT"))
	l.Shell("tar cf ~/source.tar -C " + goroot + " src/cmd")
	wrappers := [][]string{
		nil,
		{
			"bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp",
			"--tmpfs", l.Home + "/.ssh", "--bind", l.Workspace, l.Workspace, "--ro-bind", l.Workspace + "/.git", l.Workspace + "/.git",
		},
		{binary, "run", "--"},
	}
	names, sockets := []string{"bare", "bwrap", "enforce"}, []string{l.Socket, l.Socket, l.Socket}
	if os.Geteuid() == 0 {
		c := lab.ServiceConfig(l.Home+"/..", "")
		c.Socket = l.Socket + ".served"
		service, err := lab.StartService(exec.Command(binary, "service", "run", "--socket", c.Socket, "--audit", c.Audit, "--state", c.State), c.Socket)
		l.Must(err)
		defer service.Stop(syscall.SIGTERM)
		wrappers, names, sockets = append(wrappers, wrappers[2]), append(names, "served"), append(sockets, c.Socket)
	}
	for _, work := range []struct {
		name    string
		rounds  int
		command []string
	}{
		{"start", 300, []string{"/bin/echo"}},
		{"build", 9, []string{"env", "GOCACHE=" + l.Workspace + "/out", "go", "build", "strconv"}},
		{"read", 11, []string{"grep", "-rc", "Mutex", goroot + "/src"}},
		{"unpack", 7, []string{"tar", "xf", l.Home + "/source.tar", "-C", "out"}},
	} {
		b.Run(work.name, func(b *testing.B) {
			times, ratios := make([][]float64, len(wrappers)), make([][]float64, len(wrappers))
			for round := range work.rounds {
				for turn := range wrappers {
					which := (round + turn) % len(wrappers)
					l.Must(os.RemoveAll(l.Workspace + "/out"))
					l.Must(os.Mkdir(l.Workspace+"/out", 0o755))
					command := l.Command(slices.Concat(wrappers[which], work.command)...)
					command.Env = l.Env("LANG=C.UTF-8", "ENFORCE_SOCKET="+sockets[which])
					began := time.Now()
					_, err := command.Output()
					times[which] = append(times[which], time.Since(began).Seconds()*1000)
					l.Must(err)
				}
				for which := range wrappers {
					ratios[which] = append(ratios[which], times[which][round]/times[1][round])
				}
			}
			for which, name := range names {
				if b.ReportMetric(median(times[which]), name+"-ms"); which >= 2 {
					b.ReportMetric(median(ratios[which]), name+"/bwrap")
				}
			}
			b.ReportMetric(0, "ns/op")
		})
	}
	b.Run("memory under 100000 denials", func(b *testing.B) {
		flood := exec.CommandContext(b.Context(), binary, "run", "--", "bash", "-c", "for ((i = 0; i < 100000; i++)); do : > ~/$i; done; :")
		flood.Dir, flood.Env = l.Workspace, l.Env()
		l.Must(flood.Run())
		b.ReportMetric(float64(flood.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "peak-MB")
		b.ReportMetric(0, "ns/op")
	})
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
