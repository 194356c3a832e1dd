// Command bench measures the time that berth adds to the latency of a simulated cloud, and compares it with other tools.
// Its arguments name the parts to run.
package main

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/sim"
)

var (
	rounds      = flag.Int("rounds", 3, "runs of each row; single attaches and detaches on EC2 get three times as many")
	clientNames = flag.String("clients", "command,starter,gRPC,temporal CLI", "the interfaces through which the parts clouds and volumes send each request")
	// volumeCounts is set by the flag -volumes.
	volumeCounts = []int{1, 8, 24}
	only         = flag.String("only", "", "run only the rows whose name contains this")
	peers        = flag.String("peers", ".tools/peers", "where `make peers` has put OpenTofu")
)

var parts = map[string]func(context.Context) error{
	"ec2":           benchEC2,
	"clouds":        benchClouds,
	"volumes":       benchVolumes,
	"zone-move":     benchZoneMove,
	"stock":         benchStock,
	"script":        benchScript,
	"service":       benchService,
	"watchers":      benchWatchers,
	"long-queue":    benchLongQueue,
	"open-attaches": benchOpenAttaches,
	"attaches-400":  func(ctx context.Context) error { return benchAttaches(ctx, 100) },
	"attaches-2000": func(ctx context.Context) error { return benchAttaches(ctx, 500) },
	"list":          benchList,
	"rollout-100":   func(ctx context.Context) error { return benchRollouts(ctx, rolloutLoad{100, 1, *inFlight, false}) },
	"rollout-1000":  func(ctx context.Context) error { return benchRollouts(ctx, rolloutLoad{1000, 1, *inFlight, false}) },
	// Each has one more server than its wave, for the canary.
	"rollout-waves": func(ctx context.Context) error {
		return benchRollouts(ctx, rolloutLoad{4, 8, 3, false}, rolloutLoad{31, 8, 30, false})
	},
	"rollout-plans": func(ctx context.Context) error {
		return benchRollouts(ctx, rolloutLoad{200, 1, 1, true}, rolloutLoad{2000, 1, 1, true})
	},
}

// ec2Options has the latencies at which berth is compared with other tools. Some are random, so that no fixed poll schedule is favored.
var ec2Options = sim.Options{
	Seed:   1,
	Attach: newLatency(1000, 4000), Detach: newLatency(1000, 4000), Snapshot: sim.NewFixedLatency(5 * time.Second),
	Launch: sim.NewFixedLatency(12 * time.Second), Start: sim.NewFixedLatency(12 * time.Second), Stop: sim.NewFixedLatency(30 * time.Second), Delete: sim.NewFixedLatency(10 * time.Second),
	Agents: true, Boot: sim.NewFixedLatency(15 * time.Second), Command: newLatency(300, 700),
	RateLimits: true,
}

// fastOptions has shorter latencies, for the rows that are not compared with another tool. Snapshots are instant, because
// on some clouds berth continues while they are in progress, and that overlap would hide the time that berth adds.
var fastOptions = sim.Options{
	Seed:   1,
	Attach: newLatency(500, 1500), Detach: newLatency(500, 1500),
	Launch: newLatency(1000, 2000), Start: newLatency(1000, 2000), Stop: newLatency(1000, 2000), Delete: newLatency(500, 1000),
	Agents: true, Boot: newLatency(500, 1000), Command: newLatency(100, 300),
	RateLimits: true,
}

func newLatency(minMilliseconds, maxMilliseconds int) sim.Latency {
	return sim.Latency{Min: time.Duration(minMilliseconds) * time.Millisecond, Max: time.Duration(maxMilliseconds) * time.Millisecond}
}

func main() {
	flag.Func("volumes", "the numbers of volumes in the parts clouds and volumes (default 1,8,24)", parseVolumeCounts)
	flag.Parse()
	if err := runParts(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseVolumeCounts(text string) error {
	volumeCounts = nil
	for field := range strings.SplitSeq(text, ",") {
		count, err := strconv.Atoi(field)
		if err != nil || count < 1 {
			return fmt.Errorf("%q is not a positive number", field)
		}
		volumeCounts = append(volumeCounts, count)
	}
	return nil
}

func runParts(names []string) error {
	if *rounds < 1 {
		return fmt.Errorf("-rounds must be at least 1, got %d", *rounds)
	}
	if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return parts[name] == nil }) {
		return fmt.Errorf("the arguments must be one or more of the parts %s; got %q", strings.Join(slices.Sorted(maps.Keys(parts)), ", "), names)
	}
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt)
	defer cancel()
	for _, name := range names {
		if err := parts[name](ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// withNewClouds calls part with new simulated clouds and a `berth dev` that serves them.
func withNewClouds(ctx context.Context, options sim.Options, part func(*deployment) error) error {
	clouds, err := startClouds(options)
	if err != nil {
		return err
	}
	defer clouds.Close()
	return withDeployment(ctx, clouds, false, part)
}
