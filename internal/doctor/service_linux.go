package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"enforce/audit"
	"enforce/bpf"
	"enforce/policy"
	"enforce/sandbox"
)

const (
	installFix = "run: sudo enforce service install"
	forced     = "start the service without --entry"
	logWait    = 30 * time.Second
)

// extras are what root and the service add. The guarantees hold without them.
func (e examination) extras() []Check {
	overview, err := sandbox.Live()
	service := overview.Service
	answers := Check{Name: "the service answers", Evidence: "there is no socket", Fix: installFix}
	if err != nil {
		answers.Evidence, answers.Fix = "it failed", err.Error()
	} else if service != nil {
		answers = Check{Name: answers.Name, Held: true, By: "service", Evidence: fmt.Sprintf("it offers the %s guard", service.Guard)}
	}
	checks := []Check{answers, e.kernelDecides(service), e.centralLog(service)}
	if service != nil && service.Guard == sandbox.Broker {
		checks = append(checks, e.landlockReports(service))
	}
	for i := range checks {
		checks[i].Optional = true
	}
	return checks
}

func (e examination) kernelDecides(service *sandbox.Service) Check {
	const name = "the kernel decides alone"
	switch {
	case service != nil && service.Guard != sandbox.BPF:
		return Check{Name: name, Evidence: "the service has no hooks", Fix: "the broker holds the same rules, more slowly; " + cmp.Or(service.Lacking, forced)}
	case service == nil && os.Geteuid() != 0:
		return Check{Name: name, Evidence: "that takes root or the service", Fix: installFix}
	}
	e.guard = sandbox.BPF
	check := e.refused(name, "hooks, with --guard bpf", "mkdir", e.home+"/project/.git/new")
	if service != nil && check.Held {
		check.By = "hooks at " + service.Entry
	} else if !check.Held {
		check.Evidence = "no run could have the bpf guard"
	}
	return check
}

func (e examination) centralLog(service *sandbox.Service) Check {
	const name = "one log for all users"
	if service == nil {
		return Check{Name: name, Evidence: "each user has only their own", Fix: installFix}
	}
	result, said := e.run("read", e.home+"/.ssh/key", policy.Limits{})
	ctx, giveUp := context.WithTimeout(e.ctx, logWait)
	defer giveUp()
	for record, err := range sandbox.ServiceEvents(ctx, true, service.Events) {
		switch {
		case err != nil:
			return Check{Name: name, Evidence: "it cannot be read", Fix: err.Error()}
		case record.Run == result.Run && record.Decision == audit.Deny:
			return Check{Name: name, Held: true, By: "service", Evidence: "a denial reached " + service.Log}
		case record.Run == result.Run && record.Op == audit.Exit:
			giveUp()
		}
	}
	return Check{Name: name, Evidence: "a denial did not reach it", Fix: said}
}

func (e examination) landlockReports(service *sandbox.Service) Check {
	const name = "tree reads skip the broker"
	if service.Entry != string(bpf.Reports) {
		return Check{Name: name, Evidence: "Landlock's refusals cannot be heard", Fix: cmp.Or(service.Lacking, forced)}
	}
	e.guard = sandbox.Auto
	return e.refused(name, "Landlock, its reports", "read-in-folder", e.home+"/.ssh/key")
}
