package starter

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	enumspb "go.temporal.io/api/enums/v1"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/identity"
	"github.com/berth/berth/internal/sanitize"
)

// TemporalCheck is the name of the first check that Diagnose returns.
const TemporalCheck = "Temporal"

// Diagnose checks Temporal, the workers and, if the request names them, a cloud and a server. It changes nothing in a cloud.
// The result has only checks, among them a failed one for each unfinished operation. A failed check is not an error.
func (c *Client) Diagnose(ctx context.Context, request *api.InspectRequest) (*api.Inspection, error) {
	hasTarget := request.GetCloud() != "" || request.GetServer() != ""
	if hasTarget {
		if err := request.Validate(); err != nil {
			return nil, err
		}
	}
	checks := []*api.Check{c.diagnoseTemporal(ctx)}
	if checks[0].GetOk() {
		workers := newCheck("workers", c.CheckWorkers(ctx))
		checks = append(checks, workers)
		if err := c.compareWorkerConfigurations(ctx); workers.GetOk() && err != nil {
			checks = append(checks, newCheck("configuration", err))
		}
		if workers.GetOk() && hasTarget {
			checks = append(checks, c.diagnoseCloud(ctx, request)...)
		} else if workers.GetOk() {
			workers.Detail = "add --cloud and --server to check what they can reach"
		}
	}
	return &api.Inspection{Checks: checks}, ctx.Err()
}

func (c *Client) diagnoseTemporal(ctx context.Context) *api.Check {
	err := c.CheckReadiness(ctx)
	check := newCheck(TemporalCheck, err)
	if err == nil && !c.Searchable(ctx) {
		check.Detail = "without berth's search attributes, so filtered lists are slower"
	}
	return check
}

// compareWorkerConfigurations fails if the workers that have polled recently have different configuration digests.
func (c *Client) compareWorkerConfigurations(ctx context.Context) error {
	pollers, err := listRecentPollers(ctx, c.Temporal, c.TaskQueue, enumspb.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return err
	}
	workersByDigest := map[string][]string{}
	for _, poller := range pollers {
		if process, digest := identity.Parse(sanitize.Text(poller)); digest != "" {
			workersByDigest[digest] = append(workersByDigest[digest], process)
		}
	}
	if len(workersByDigest) < 2 {
		return nil
	}
	var groups []string
	for _, digest := range slices.Sorted(maps.Keys(workersByDigest)) {
		groups = append(groups, digest+" on "+strings.Join(slices.Sorted(slices.Values(workersByDigest[digest])), " and "))
	}
	return fmt.Errorf("the workers differ in their clouds, hooks, checks or files_dir (%s); give each the same berth.yaml. A worker that has stopped is listed for up to %s",
		strings.Join(groups, ", "), maxPollAge)
}

func (c *Client) diagnoseCloud(ctx context.Context, request *api.InspectRequest) []*api.Check {
	inspection, err := c.Inspect(ctx, request)
	if err != nil {
		return []*api.Check{newCheck("cloud", err)}
	}
	checks := slices.Clone(inspection.GetChecks())
	for _, leftover := range inspection.GetLeftovers() {
		detail := leftover.GetDetail()
		if leftover.GetOperation() != "" {
			detail += fmt.Sprintf(" (operation %s)", sanitize.Text(leftover.GetOperation()))
		}
		if leftover.GetCommand() != "" {
			detail += "; to fix it, run: " + leftover.GetCommand()
		}
		checks = append(checks, &api.Check{Name: "server " + leftover.GetServer(), Detail: detail})
	}
	return checks
}

func newCheck(name string, err error) *api.Check {
	if err != nil {
		return &api.Check{Name: name, Detail: err.Error()}
	}
	return &api.Check{Name: name, Ok: true}
}
