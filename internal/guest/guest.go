// Package guest releases and mounts volumes inside a server, and needs nothing installed there.
//
// A shell script, which a Channel delivers, reports facts and executes steps. The pure functions planRelease and planMount
// turn a request and facts into a program for it. The script first verifies the facts that the program rests on.
// If they no longer hold, it changes nothing and reports the current ones, and the request is planned again.
package guest

import (
	"context"
	"embed"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/berth/berth/internal/fault"
)

//go:embed script/*.sh
var sources embed.FS

// getLibrary returns the script without its comments and indentation, since SSM limits the size of a command.
// It only defines functions and settings, so a script that arrives truncated does nothing.
var getLibrary = sync.OnceValue(func() string {
	var text strings.Builder
	names, _ := fs.Glob(sources, "script/*.sh") // They are embedded, so neither call fails.
	for _, name := range names {
		source, _ := sources.ReadFile(name)
		for line := range strings.Lines(string(source)) {
			if line = strings.TrimLeft(line, "\t"); !strings.HasPrefix(line, "#") {
				text.WriteString(line)
			}
		}
	}
	return text.String()
})

// ScriptEntry starts a script's last command, whose one argument is the program in single quotes.
const ScriptEntry = "\nmain "

// maxRunCount allows for one run that fetches the facts, one that corrects a prediction, and a guest that changes meanwhile.
const maxRunCount = 6

// errNeedsFacts is a planner's result when it cannot predict what it lacks.
var errNeedsFacts = errors.New("the facts of the guest are needed")

// RunRequest runs a request in a guest. The error is a *fault.Error: the channel's, a planner's, or one with a code from failureCodes.
// After Failed or Unavailable the caller must undo a Release. After any other, the script has, as far as the error's SideEffects say.
func RunRequest(ctx context.Context, channel Channel, serverID string, request Request) (Response, error) {
	if request.Action == Expand || request.Action == Inspect && len(request.Expansions) > 0 {
		return runExpansion(ctx, channel, serverID, request)
	}
	known, err := parseFacts(ParseRecords(request.Facts))
	if err != nil {
		// The request has no facts, or has those of another version of berth.
		known = &facts{}
	}
	var notes []string
	for range maxRunCount {
		p, canSucceed, err := planProgram(request, known)
		if err != nil {
			return Response{}, err
		}
		result, err := runProgram(ctx, channel, serverID, request, p)
		notes = append(notes, result.Notes...)
		switch {
		case err != nil:
			return Response{}, err
		case result.HasSucceeded && !canSucceed:
			return Response{}, fault.Errorf(fault.Unavailable, "the script in the guest reported success for a program that only reports facts")
		case result.HasSucceeded:
			return Response{EndedMounts: result.EndedMounts, Freeze: FreezeReport{HasLasted: result.hasFreezeLasted}, Notes: slices.Compact(append(notes, p.notes...))}, nil
		case request.Action == Inspect:
			return evaluateInspection(request, result.facts)
		}
		known = result.facts
		known.isCurrent = true
	}
	return Response{}, fault.Errorf(fault.Busy, "the mounts or the configuration of the guest changed before each of %d attempts", maxRunCount)
}

// runProgram runs the script once.
func runProgram(ctx context.Context, channel Channel, serverID string, r Request, p *program) (RunResult, error) {
	payload, err := runFramed(ctx, channel, serverID, getLibrary(), ScriptEntry+QuoteWord(FormatRecords(p.records)), r.getRunTimeout())
	if err != nil {
		return RunResult{}, err
	}
	return ParseResponse(payload)
}

// planProgram returns the next program to run. canSucceed is false for one that only reports facts.
func planProgram(r Request, f *facts) (p *program, canSucceed bool, err error) {
	switch r.Action {
	case Inspect:
		return planInspect(r), false, nil
	case Check:
		return planCheck(r), true, nil
	case Prepare:
		p, canSucceed = planPrepare(r, f)
		return p, canSucceed, nil
	case Freeze:
		p, err = planFreeze(r, f)
		return p, true, err
	case Thaw:
		p, err = planThaw(r)
		return p, true, err
	case Release:
		p, err = planRelease(r, f)
	case Mount:
		p, err = planMount(r, f)
	default:
		return nil, false, fault.Errorf(fault.Invalid, "unknown guest action %q", r.Action)
	}
	// Facts from planning time may be out of date, so they justify no refusal.
	if err == nil || f.isCurrent && !errors.Is(err, errNeedsFacts) {
		return p, true, err
	}
	p = newProgram(r)
	if r.Action == Mount {
		p.addMountPreparation(r, r.Layout)
	} else {
		p.addInspection()
	}
	p.addStep("report_facts")
	return p, false, nil
}
