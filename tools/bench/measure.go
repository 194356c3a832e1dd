package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/sim"
)

// sample is the measurement of one run of a workload.
type sample struct {
	// cloud is the time during which at least one change was in progress, and added is the rest of the caller's wait.
	cloud, added               time.Duration
	reads, changes, guestCalls int
	// outage is the time for which the volumes were unavailable. outageAdded is the part of it with no change in progress.
	outage, outageAdded time.Duration
	// freeze is the time for which filesystems were frozen. freezeAdded is the part of it that neither the cloud nor the guest needed.
	freeze, freezeAdded time.Duration
	// onePassCopy is the cloud's time for a copy between zones from a single snapshot.
	onePassCopy time.Duration
}

func measureWorkload(ctx context.Context, cloud *local.Cloud, w workload, caller berthClient, round int) (sample, error) {
	requests := w.prepare(fixtures{cloud}, w.volumeCount)
	if err := prepareRequest(ctx, cloud, caller, requests[0]); err != nil {
		return sample{}, err
	}
	// A round gets the same latencies whichever rows have preceded it, and through every client.
	cloud.ResetSeed(uint64(crc32.ChecksumIEEE(fmt.Appendf(nil, "%s/%d", w, round))))
	timer := startStopwatch(cloud)
	if caller.measureDuration != nil {
		elapsed, err := caller.measureDuration(ctx, requests[0])
		return timer.takeSample(elapsed), err
	}
	var all, writer errgroup.Group
	writerCtx, stopWriter := context.WithCancel(ctx)
	if move, isMove := requests[0].(*api.MoveRequest); isMove && move.GetAllowCrossZoneCopy() {
		writer.Go(func() error { return writeAfterFirstSnapshot(writerCtx, cloud, move) })
	}
	for _, request := range requests {
		all.Go(func() error { return caller.send(ctx, request) })
	}
	err := all.Wait()
	s := timer.takeSample(time.Since(timer.start))
	stopWriter()
	return timer.addRequestFigures(s, requests[0]), errors.Join(err, writer.Wait())
}

// prepareRequest runs the operation, if any, that must precede the request.
func prepareRequest(ctx context.Context, cloud *local.Cloud, caller berthClient, request api.Request) error {
	switch request := request.(type) {
	case *api.FailoverInstanceRequest:
		return prepareFailover(ctx, cloud, caller, request)
	case *api.RestoreVolumesRequest:
		return prepareRestore(ctx, cloud, caller, request)
	}
	return nil
}

// addRequestFigures sets the figures whose definition depends on the kind of request.
func (w stopwatch) addRequestFigures(s sample, request api.Request) sample {
	switch request := request.(type) {
	case *api.FailoverInstanceRequest:
		s.outage, s.outageAdded = measureFailoverOutage(w.listChanges(), w.start)
	case *api.CreateSnapshotsRequest:
		s.freeze, s.freezeAdded = w.measureFreeze(request.GetServer())
	case *api.RestoreVolumesRequest:
		s.outage, s.outageAdded = w.measureSwapOutage(request.GetServer(), request.GetServer())
	case *api.ReplaceVolumesRequest:
		s.outage, s.outageAdded = w.measureSwapOutage(request.GetServer(), request.GetServer())
	case *api.MoveRequest:
		if request.GetAllowCrossZoneCopy() {
			s.outage, s.outageAdded = w.measureSwapOutage(request.GetServer(), request.GetTo())
			s.onePassCopy = measureOnePassCopy(w.listChanges())
		}
	}
	return s
}

// stopwatch holds the start time of a measurement, and the simulator's counts of calls and changes at that time.
type stopwatch struct {
	cloud          *local.Cloud
	calls, changes int
	start          time.Time
}

func startStopwatch(cloud *local.Cloud) stopwatch {
	return stopwatch{cloud, len(cloud.ListCalls()), len(cloud.ListChanges()), time.Now()}
}

func (w stopwatch) listChanges() []sim.Change {
	return addRequiredTransit(w.cloud.ListChanges()[w.changes:])
}

// takeSample summarizes the calls and changes since w.start. elapsed is how long the caller has waited for them.
func (w stopwatch) takeSample(elapsed time.Duration) sample {
	changes := w.listChanges()
	s := sample{cloud: computeBusyTime(changes, time.Now())}
	s.added = elapsed - s.cloud
	if *printsTimelines {
		w.printTimeline(elapsed)
	}
	if outageChanges, end := findOutage(changes); len(outageChanges) > 0 {
		s.outage = end.Sub(outageChanges[0].Start)
		s.outageAdded = s.outage - computeBusyTime(outageChanges, end)
	}
	for _, call := range w.cloud.ListCalls()[w.calls:] {
		switch {
		case call.Op.IsMutating():
			s.changes++
		case call.Op == sim.OpCommand:
			s.guestCalls++
		default:
			s.reads++
		}
	}
	return s
}

// findOutage returns the changes that make up an outage, and its end. The outage starts with the guest's release or, without one, the
// stop. It ends with the guest's mount or, without one, the last attach. Snapshots are omitted, and so is a stop after the detach
// unless the launch has waited for it. They only run concurrently with the outage, and counting them would hide the time that berth adds.
func findOutage(changes []sim.Change) (outageChanges []sim.Change, end time.Time) {
	var detached bool
	precedesLaunch := func(stop sim.Change) bool {
		return slices.ContainsFunc(changes, func(c sim.Change) bool { return c.Op == sim.OpLaunch && c.Start.After(stop.End) })
	}
	for index, change := range changes {
		isLaterAttach := func(c sim.Change) bool { return c.Op == sim.OpAttach }
		switch op := change.Op; {
		case op == sim.OpSnapshot, op == sim.OpStop && detached && !precedesLaunch(change):
		case !detached && (op == sim.OpCommand || op == sim.OpStop && len(outageChanges) == 0):
			outageChanges = []sim.Change{change}
		case len(outageChanges) == 0:
		case op == sim.OpCommand && !slices.ContainsFunc(changes[index:], isLaterAttach):
			return append(outageChanges, change), change.End
		default:
			outageChanges, detached = append(outageChanges, change), detached || op == sim.OpDetach || op == sim.OpReimage
			if op == sim.OpAttach && change.End.After(end) {
				end = change.End
			}
		}
	}
	if !detached || end.IsZero() {
		return nil, end
	}
	return outageChanges, end
}

// computeBusyTime returns the time during which at least one of changes was in progress. changes must be sorted by their
// start. Time after until, such as the rest of a guest's boot, is not counted.
func computeBusyTime(changes []sim.Change, until time.Time) time.Duration {
	var busy time.Duration
	var covered time.Time
	for _, change := range changes {
		if change.End.After(until) {
			change.End = until
		}
		if change.Start.After(covered) {
			covered = change.Start
		}
		if change.End.After(covered) {
			busy, covered = busy+change.End.Sub(covered), change.End
		}
	}
	return busy
}

func computeMedian(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
