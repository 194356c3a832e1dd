package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

// rolloutLoad is the size of a rollout.
type rolloutLoad struct {
	serverCount, volumesPerServer, inFlightCount int
	isDryRun                                     bool
}

func (l rolloutLoad) String() string {
	if l.isDryRun {
		return fmt.Sprintf("The dry run of a rollout of %d servers", l.serverCount)
	}
	return fmt.Sprintf("A rollout of %d servers with %d volumes in all, %d at once", l.serverCount, l.serverCount*l.volumesPerServer, l.inFlightCount)
}

// benchRollouts runs each load on a new fleet on EC2, under its documented rate limits.
func benchRollouts(ctx context.Context, loads ...rolloutLoad) error {
	for _, load := range loads {
		if err := withNewClouds(ctx, fastOptions, func(d *deployment) error { return measureRollout(ctx, d, load) }); err != nil {
			return err
		}
	}
	return nil
}

func measureRollout(ctx context.Context, d *deployment, load rolloutLoad) error {
	f, size := fixtures{d.clouds.GetCloud("aws")}, load.serverCount
	for range size {
		f.addVolumes(load.volumesPerServer, f.AddServer(sim.Server{Tags: map[string]string{"role": "bench"}}))
	}

	start := time.Now()
	operation, err := starter.New(d.temporal).Start(ctx, &api.RolloutRequest{
		Cloud: f.Name, Selector: map[string]string{"role": "bench"}, MaxInFlight: new(int32(load.inFlightCount)), DryRun: load.isDryRun,
		Replace: &api.ReplaceInstanceRequest{Image: f.Rules().NewImage, Health: []*api.HealthCheck{{Tcp: "5432"}}},
	})
	if err != nil {
		return err
	}
	if _, err := operation.Wait(ctx); err != nil {
		return err
	}
	elapsed := time.Since(start)
	longest, total, err := measureHistoryLengths(ctx, d.temporal)
	fmt.Printf("%s: %.0f s, %d calls, %d throttled, %d events, at most %d in one history; the worker's peak memory is %s.\n",
		load, elapsed.Seconds(), len(f.ListCalls()), f.countThrottledCalls(), total, longest, d.formatPeakMemory())
	printCallCounts(f.ListCalls(), size)
	if launchCount := f.CountChanges(sim.OpLaunch); launchCount != size && !load.isDryRun {
		err = errors.Join(err, fmt.Errorf("the rollout launched %d servers, expected %d", launchCount, size))
	}
	return errors.Join(err, checkViolations(f.Cloud))
}

// measureHistoryLengths returns the event count of the longest workflow history, and the sum over all histories.
func measureHistoryLengths(ctx context.Context, temporal client.Client) (longest, total int64, err error) {
	// Temporal updates its visibility index asynchronously, so the last runs are not listed at once.
	time.Sleep(2 * time.Second)
	request := &workflowservice.ListWorkflowExecutionsRequest{PageSize: 1000}
	for more := true; more; more = len(request.NextPageToken) > 0 {
		page, err := temporal.ListWorkflow(ctx, request)
		if err != nil {
			return 0, 0, err
		}
		for _, run := range page.GetExecutions() {
			longest, total = max(longest, run.GetHistoryLength()), total+run.GetHistoryLength()
		}
		request.NextPageToken = page.GetNextPageToken()
	}
	return longest, total, nil
}

// printCallCounts prints how often each API call was made for one server, with the most frequent first.
func printCallCounts(calls []sim.Call, serverCount int) {
	counts := map[string]int{}
	for _, call := range calls {
		counts[call.Name]++
	}
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	formatCount := func(name string) string {
		return fmt.Sprintf("%s %.1f", name, float64(counts[name])/float64(serverCount))
	}
	fmt.Printf("Calls for each server: %s.\n", strings.Join(cloud.MapSlice(names, formatCount), ", "))
}
