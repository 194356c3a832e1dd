package workflows_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

func TestReplaceKeepsVolumesNamesFlagsTagsAndAddress(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		old := r.AddServer(sim.Server{Name: "db", Tags: map[string]string{"team": "data"}})
		volumes, address := r.AddMountedVolumes(old, 3), r.AddAddress(old)
		oldRoot := r.GetServer(old).Attachments[0].Volume
		r.FlagForDeletion(old, volumes[1])
		require.NoError(t, r.SetDeleteFlag(old, oldRoot, !r.HasDeleteFlags()))
		devices := r.GetDevices(old)

		result := r.Run(r.ReplaceRequest("db"))

		now := r.GetServer(result.GetServer())
		assert.Equal(t, old, result.GetPreviousServer())
		assert.Equal(t, []string{now.ID}, r.ListLiveServers())
		r.AssertServer(now.ID, sim.Running, volumes...)
		assert.Equal(t, devices, r.GetDevices(now.ID))
		assert.Equal(t, []string{"db", r.Rules().NewImage, "data"}, []string{now.Name, now.Image, now.Tags["team"]})
		assert.Equal(t, now.ID, r.GetAddressServerID(address))
		for _, a := range now.Attachments {
			assert.Equal(t, r.HasDeleteFlags() && a.Volume == volumes[1] || !r.HasDeleteFlags() && a.Root, a.DeleteWithServer, a.Device)
		}
		_, kept := r.ConsistentView().GetVolume(oldRoot)
		assert.Equal(t, r.HasDeleteFlags(), kept, "the old root follows its flag")

		var covered []string
		for _, s := range result.GetSnapshots() {
			snapshot, _ := r.ConsistentView().GetSnapshot(s.GetId())
			assert.Equal(t, sim.SnapshotComplete, snapshot.State)
			covered = append(covered, snapshot.Volume)
		}
		assert.ElementsMatch(t, append(volumes, oldRoot), covered)
	})
}

func TestReplaceKeepsAnOldServerWhoseRootDiskCouldNotBeCopied(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack")
	old := r.AddServer(sim.Server{LocalRoot: true})
	volumes := r.AddMountedVolumes(old, 1)
	r.InjectFault(newSingleFault(sim.OpSnapshot, sim.Hang))

	result := r.Run(r.ReplaceRequest(old))

	r.AssertServer(result.GetServer(), sim.Running, volumes...)
	r.AssertServer(old, sim.Stopped)
	assert.Len(t, result.GetSnapshots(), 1)
	assert.Contains(t, berthtest.JoinWarnings(result), "root disk could not be copied")
}

func TestReplaceSnapshotsALocalRootDisk(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack")
	old := r.AddServer(sim.Server{LocalRoot: true})
	volume := r.AddMountedVolumes(old, 1)[0]

	result := r.Run(r.ReplaceRequest(old))

	r.AssertServer(result.GetServer(), sim.Running, volume)
	assert.Len(t, result.GetSnapshots(), 2)
	assert.Equal(t, 2, r.CountChanges(sim.OpSnapshot))
}

func TestARepeatedReplaceFindsTheSuccessor(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, keepOld := range map[string]bool{"deleted": false, "kept": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
				old := r.AddRunningServer("db")
				r.AddMountedVolumes(old, 1)
				request := r.ReplaceRequest(old)
				request.KeepOld, request.SkipSnapshot = keepOld, true
				results := r.RunAll(request, request)
				successor, calls := results[0].GetServer(), r.CountMutatingCalls()

				assert.Equal(t, successor, results[1].GetServer())
				assert.Equal(t, old, r.Run(request).GetPreviousServer())
				request.Server = "db"
				assert.Equal(t, successor, r.Run(request).GetServer())
				request.Server, request.Image = old, r.Rules().OldImage
				assert.Contains(t, r.RequireRefusal(request, api.Conflict), successor)

				assert.Equal(t, calls, r.CountMutatingCalls())
				assert.Equal(t, 1, r.CountChanges(sim.OpLaunch))
				assert.Zero(t, r.CountChanges(sim.OpSnapshot))
				r.AssertServer(old, map[bool]sim.ServerState{true: sim.Stopped, false: sim.Deleted}[keepOld])
			})
		})
	}
}

func TestReplaceOfAStoppedServerEndsStopped(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(_ *testing.T, r *testEnv) {
		old := r.AddServer(sim.Server{State: sim.Stopped})
		volumes := r.AddMountedVolumes(old, 1)

		r.AssertServer(r.Run(r.ReplaceRequest(old)).GetServer(), sim.Stopped, volumes...)
	})
}

func TestReplaceOfAProtectedServer(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	request := r.ReplaceRequest(r.AddServer(sim.Server{Protected: true}))

	assert.Contains(t, r.RequireRefusal(request, api.Conflict), "protection")
	request.KeepOld = true
	assert.True(t, r.GetServer(r.Run(request).GetServer()).Protected)
}

func TestReplaceThatWouldEraseLocalDisks(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(_ *testing.T, r *testEnv) {
		r.RequireRefusal(r.ReplaceRequest(r.AddServer(sim.Server{LocalDisks: true})), api.WouldLoseData)
	})
}

func TestUserDataIsCopiedOrMustBeSupplied(t *testing.T) {
	t.Parallel()
	ec2 := berthtest.New(t, "aws")
	result := ec2.Run(ec2.ReplaceRequest(ec2.AddServer(sim.Server{UserData: "#!/bin/sh\n"})))
	assert.Equal(t, "#!/bin/sh\n", ec2.GetServer(result.GetServer()).UserData)

	nova := berthtest.New(t, "openstack")
	request := nova.ReplaceRequest(nova.AddRunningServer("db"))
	request.WithoutUserData = false
	assert.Contains(t, nova.RequireRefusal(request, api.InvalidRequest), "user_data_from")
}

func TestFilesReachTheNewServerAndNotTheHistory(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		write := func(name, content string) {
			require.NoError(t, os.WriteFile(filepath.Join(r.Config.FilesDir, name), []byte(content), 0o600))
		}
		write("boot.sh", "echo SECRET-1")
		write("meta.yaml", "token: SECRET-2\r\nport: 0080\r\n")
		write("broken.yaml", "token: [SECRET-3")
		r.AddServer(sim.Server{Name: "db", UserData: "SECRET-4", Tags: map[string]string{"password": "SECRET-5"}})
		request := &api.ReplaceInstanceRequest{Cloud: r.Name, Server: "db", UserDataFrom: "boot.sh", MetadataFrom: "meta.yaml", AllowLoss: []string{api.LossRootDisk}}

		operation := r.StartOperation(request)
		now := r.GetServer(r.RequireResult(operation).GetServer())

		assert.Equal(t, []string{"echo SECRET-1", "SECRET-2", "0080", "SECRET-5"}, []string{now.UserData, now.Tags["token"], now.Tags["port"], now.Tags["password"]})
		events := r.Client.Temporal.GetWorkflowHistory(r.Context(), operation.ID, "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
		for events.HasNext() {
			event, err := events.Next()
			require.NoError(t, err)
			assert.NotContains(t, event.String(), "SECRET")
		}

		assert.Empty(t, r.Run(request).GetSteps(), "the same files")
		write("boot.sh", "echo changed")
		assert.NotEmpty(t, r.Run(request).GetSteps(), "other files")

		request.MetadataFrom = "broken.yaml"
		assert.NotContains(t, r.RequireRefusal(request, api.InvalidRequest), "SECRET")
		require.NoError(t, os.Symlink(os.Args[0], filepath.Join(r.Config.FilesDir, "link")))
		for _, outside := range []string{"../boot.sh", os.Args[0], "link", "absent"} {
			request.UserDataFrom = outside
			assert.Contains(t, r.RequireRefusal(request, api.InvalidRequest), "files_dir")
		}
	})
}

func TestReplaceTakesAVolumeThatTheServerGainedWhileItWaited(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(_ *testing.T, r *testEnv) {
		old := r.AddRunningServer("db")
		volumes := r.AddMountedVolumes(old, 2)
		var replace *starter.Operation
		var gained []string
		detach := r.StartAndIntercept(r.DetachRequest(old, volumes[0]), sim.OpStop, func(*starter.Operation) {
			replace = r.StartOperation(r.ReplaceRequest(old))
			r.AwaitProgress(replace, isWaiting)
			gained = r.AddMountedVolumes(old, 1)
		})

		r.RequireResult(detach)

		r.AssertServer(r.RequireResult(replace).GetServer(), sim.Running, volumes[1], gained[0])
	}, setLongCallTimeout)
}

func TestARequestBehindAReplaceLearnsOfTheSuccessor(t *testing.T) {
	t.Parallel()
	for name, keepOld := range map[string]bool{"deleted": false, "kept": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "aws", setLongCallTimeout)
			request := r.ReplaceRequest(r.AddRunningServer("db"))
			request.KeepOld = keepOld
			var attach *starter.Operation

			replace := r.StartAndIntercept(request, sim.OpLaunch, func(*starter.Operation) {
				attach = r.StartOperation(r.AttachRequest("db", r.AddFreeVolumes(1)...))
				r.AwaitProgress(attach, isWaiting)
			})

			assert.Contains(t, r.RequireFailure(attach, api.Conflict), "replaced by "+r.RequireResult(replace).GetServer())
		})
	}
}
