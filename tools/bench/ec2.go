package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/local"
)

// These are the workloads of the comparison with OpenTofu.
var (
	attachOne, attachEight, eightAttaches = attach.withVolumes(1), attach.withVolumes(8), separateAttaches.withVolumes(8)
	detachOne, noChange, replaceDryRun    = detach.withVolumes(1), repeatedAttach.withVolumes(1), dryRun.withVolumes(2)
	// peerReplace only names OpenTofu's row, with which each of replaces is compared.
	peerReplace = scenario{name: "replace"}.withVolumes(8)
	replaces    = cloud.MapSlice([]scenario{
		newReplaceScenario(api.StrategyCold, false), newReplaceScenario(api.StrategyWarm, false),
		newReplaceScenario(api.StrategyCold, true), newReplaceScenario(api.StrategyWarm, true), newReplaceScenario(api.StrategyInPlace, true),
	}, func(s scenario) workload { return s.withVolumes(peerReplace.volumeCount) })
	failovers = []workload{failoverToStandby.withVolumes(8), failoverToNewServer.withVolumes(8)}
)

// benchEC2 measures berth and OpenTofu on simulated EC2. They run one after the other, because
// the CPU time of OpenTofu's startup would distort berth's results.
func benchEC2(ctx context.Context) error {
	regions := &local.Clouds{}
	for i := range len(replaces) + len(failovers) + 4 {
		options := ec2Options
		// The seed also determines the resource IDs, so different seeds keep the regions from sharing a mutex.
		options.Seed += uint64(i)
		clouds, err := startClouds(options)
		if err != nil {
			return err
		}
		defer clouds.Close()
		region := clouds.GetCloud("aws")
		region.Name += fmt.Sprint("-", i)
		regions.All = append(regions.All, region)
	}
	var berthRows []row
	err := withDeployment(ctx, regions, false, func(d *deployment) (err error) {
		berthRows, err = measureBerth(ctx, d, regions.All[2:])
		return err
	})
	if err = errors.Join(err, printRows(berthRows)); err != nil || *only != "" {
		return err
	}
	tofuRows, err := measureTofu(ctx, regions.All[0], regions.All[1])
	if err != nil {
		return err
	}
	defer printRatios(berthRows, tofuRows)
	return printRows(tofuRows)
}

func measureBerth(ctx context.Context, d *deployment, regions []*local.Cloud) ([]row, error) {
	clients, err := d.startClients(ctx)
	if err != nil {
		return nil, err
	}
	var long []workloadGroup
	for i, w := range slices.Concat(replaces, failovers) {
		// The outage is measured in the simulator and does not depend on the client, so one client is enough.
		long = append(long, workloadGroup{regions[2+i], []workload{w}, clients[:1], 1})
	}
	provider := []berthClient{d.newProviderClient()}
	// The groups of a phase run side by side. Those with many volumes have a phase each, since their bursts of work would delay any other.
	var rows []row
	for _, phase := range [][]workloadGroup{
		{{regions[0], []workload{attachOne, noChange}, clients, 3 * *rounds}, {regions[1], []workload{detachOne}, clients, 3 * *rounds}},
		{{regions[0], []workload{attachEight, eightAttaches}, clients[:2], *rounds}},
		{{regions[0], []workload{attachOne, attachEight}, provider, *rounds}},
		long,
	} {
		measured, err := measureGroups(ctx, phase...)
		if err != nil {
			return nil, err
		}
		rows = append(rows, measured...)
	}
	return rows, nil
}

func printRatios(berthRows, tofuRows []row) {
	for _, r := range berthRows {
		i := slices.IndexFunc(tofuRows, func(peer row) bool {
			isReplace := peer.workload.name == peerReplace.name && strings.HasPrefix(r.workload.name, peerReplace.name)
			return r.workload.volumeCount == peer.workload.volumeCount && (isReplace || r.workload.name == peer.workload.name)
		})
		if i < 0 || r.clientName != commandClientName && r.clientName != providerClientName {
			continue
		}
		own, peer := r.getPercentile(50), tofuRows[i].getPercentile(50)
		if peer.outage > 0 {
			fmt.Printf("%s: OpenTofu's outage is %.1f times berth's.\n", r.workload, peer.outage.Seconds()/own.outage.Seconds())
		} else {
			fmt.Printf("%s: OpenTofu's AWS provider takes %.1f times as long as berth's %s.\n", r.workload, (peer.cloud+peer.added).Seconds()/(own.cloud+own.added).Seconds(), r.clientName)
		}
	}
	var pollDelays []time.Duration
	for _, r := range berthRows {
		for _, s := range r.samples {
			if r.workload.String() == attachOne.String() {
				pollDelays = append(pollDelays, computeCSIPollTime(s.cloud)-s.cloud)
			}
		}
	}
	fmt.Printf("The EBS CSI driver's poll schedule would add %.2f s to the same %d attaches.\n\n", computeMedian(pollDelays).Seconds(), len(pollDelays))
}

// computeCSIPollTime returns the time of the first poll by which the EBS CSI driver would observe a change of this duration.
// Its poll interval starts at 1 s, and grows by a factor of 1.8.
func computeCSIPollTime(change time.Duration) (poll time.Duration) {
	for interval := time.Second; poll < change; interval = interval * 18 / 10 {
		poll += interval
	}
	return poll
}
