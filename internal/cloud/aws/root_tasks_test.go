package aws

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/cloud"
)

func TestReadsLagLastTask(t *testing.T) {
	const (
		recent, expired = consistencyWindow - time.Second, consistencyWindow + time.Second
		succeeded       = types.ReplaceRootVolumeTaskStateSucceeded
		failed          = types.ReplaceRootVolumeTaskStateFailed
	)
	now := time.Now()
	newTask := func(id string, state types.ReplaceRootVolumeTaskState, age time.Duration) rootTask {
		timestamp := now.Add(-age).UTC().Format("2006-01-02T15:04:05.0Z")
		return rootTask{ReplaceRootVolumeTaskId: &id, TaskState: state, StartTime: &timestamp, CompleteTime: &timestamp}
	}
	for name, c := range map[string]struct {
		acceptedAge time.Duration
		isRollback  bool
		tasks       []rootTask
		rootVolume  string
		expected    bool
	}{
		"recent task is unlisted":          {acceptedAge: recent, rootVolume: "old", expected: true},
		"expired task is unlisted":         {acceptedAge: expired, rootVolume: "old"},
		"success is shown":                 {tasks: []rootTask{newTask("last", succeeded, 0)}, rootVolume: "new"},
		"recent success is not shown":      {acceptedAge: time.Hour, tasks: []rootTask{newTask("last", succeeded, recent)}, rootVolume: "old", expected: true},
		"expired success is not shown":     {acceptedAge: time.Hour, tasks: []rootTask{newTask("last", succeeded, expired)}, rootVolume: "old"},
		"no completion time":               {tasks: []rootTask{{ReplaceRootVolumeTaskId: new("last"), TaskState: succeeded}}, rootVolume: "old", expected: true},
		"rollback is shown":                {isRollback: true, tasks: []rootTask{newTask("last", succeeded, 0)}, rootVolume: "old"},
		"rollback is not shown":            {isRollback: true, tasks: []rootTask{newTask("last", succeeded, 0)}, rootVolume: "new", expected: true},
		"failure is shown":                 {tasks: []rootTask{newTask("last", failed, 0)}, rootVolume: "old"},
		"root is detached after a failure": {tasks: []rootTask{newTask("last", failed, 0)}, expected: true},
		"a later task supersedes it":       {tasks: []rootTask{newTask("last", succeeded, time.Minute), newTask("other", succeeded, 0)}, rootVolume: "old"},
		"an earlier task does not":         {tasks: []rootTask{newTask("last", succeeded, 0), newTask("other", succeeded, time.Minute)}, rootVolume: "old", expected: true},
	} {
		t.Run(name, func(t *testing.T) {
			var server cloud.Server
			if c.rootVolume != "" {
				server.Attachments = []cloud.Attachment{{Volume: c.rootVolume, Root: true}}
			}
			spec := cloud.RootSpec{Old: cloud.OldRoot{Volume: "old"}, LastTask: &cloud.RootTask{ID: "last", Rollback: c.isRollback, AcceptedAt: now.Add(-c.acceptedAge)}}
			// The result depends on the task's Rollback, not on the spec's.
			for _, spec.Rollback = range []bool{false, true} {
				assert.Equal(t, c.expected, readsLagLastTask(spec, c.tasks, server, now))
			}
		})
	}
}
