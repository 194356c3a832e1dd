package aws

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
)

type rootTask = types.ReplaceRootVolumeTask

func (d *Driver) listRootTasks(ctx context.Context, serverID string) ([]rootTask, error) {
	pages := ec2.NewDescribeReplaceRootVolumeTasksPaginator(d.ec2, &ec2.DescribeReplaceRootVolumeTasksInput{Filters: []types.Filter{newFilter("instance-id", serverID)}})
	return readAllPages(ctx, pages, func(page *ec2.DescribeReplaceRootVolumeTasksOutput) []rootTask { return page.ReplaceRootVolumeTasks })
}

func isInProgress(task rootTask) bool {
	return task.TaskState != types.ReplaceRootVolumeTaskStateSucceeded && !strings.HasPrefix(string(task.TaskState), "failed")
}

// readsLagLastTask reports whether tasks omits spec.LastTask, or server does not show its outcome yet. A rollback
// that trusted such a stale read would end just before the root volume is swapped. Each read may lag for
// consistencyWindow: tasks after the task's acceptance, and server after its completion.
func readsLagLastTask(spec cloud.RootSpec, tasks []rootTask, server cloud.Server, now time.Time) bool {
	last := spec.LastTask
	if last == nil {
		return false
	}
	isRecent := func(event time.Time) bool { return now.Sub(event) <= consistencyWindow }
	isLast := func(task rootTask) bool { return orZero(task.ReplaceRootVolumeTaskId) == last.ID }
	index := slices.IndexFunc(tasks, isLast)
	if index < 0 {
		return isRecent(last.AcceptedAt)
	}
	task := tasks[index]
	completedAt, _ := time.Parse(time.RFC3339, orZero(task.CompleteTime)) // Without a completion time, only AcceptedAt applies.
	if !isRecent(last.AcceptedAt) && !isRecent(completedAt) {
		return false
	}
	// A later task, whose response was lost or which another run started, may have changed the root again.
	isSuperseded := slices.ContainsFunc(tasks, func(other rootTask) bool {
		return !isLast(other) && orZero(other.StartTime) >= orZero(task.StartTime)
	})
	spec.Rollback = last.Rollback
	return !isSuperseded && !showsOutcome(server, spec, task.TaskState)
}

func showsOutcome(server cloud.Server, spec cloud.RootSpec, finalState types.ReplaceRootVolumeTaskState) bool {
	switch finalState {
	case types.ReplaceRootVolumeTaskStateSucceeded:
		return toRootState(server, spec) == spec.DesiredState()
	case types.ReplaceRootVolumeTaskStateFailed:
		return toRootState(server, spec) != cloud.RootBroken
	default:
		return true // An operator may have attached a root since.
	}
}
