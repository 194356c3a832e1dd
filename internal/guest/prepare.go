package guest

import (
	"slices"

	"github.com/berth/berth/internal/cloud"
)

// planPrepare returns the next program of a Prepare. canSucceed is false for one that only reports facts.
func planPrepare(r Request, f *facts) (p *program, canSucceed bool) {
	p = newProgram(r)
	targets := cloud.MapSlice(r.Layout.Mounts(), func(m NewMount) string { return m.Path })
	for _, target := range targets {
		p.queryPath(target)
	}
	if !f.isCurrent {
		p.addStep("await_first_boot")
		if len(r.Services) == 0 {
			return p, true
		}
		p.addInspection()
		p.addStep("report_facts")
		return p, false
	}
	// A Mount starts the dependents that its layout names and those that it finds running. Any other would stay stopped.
	isUnknown := func(unit string) bool { return !slices.Contains(r.Layout.Dependents, unit) }
	// A request that is repeated or delivered late must not stop services that have their volumes by then.
	isMounted := func(target string) bool { return f.paths[target].status == statusMounted }
	if slices.ContainsFunc(f.listValues("dependent"), isUnknown) || slices.ContainsFunc(targets, isMounted) {
		return p, true
	}
	p.addInspection()
	p.expectRecords(f, "path")
	p.expectRecords(f, "dependent")
	for _, step := range []string{"verify_facts", "stop_services", "reload_units"} {
		p.addStep(step)
	}
	return p, true
}
