package workflows_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
)

// addDatabaseWithLogs is addDatabase with two more mounted volumes.
func addDatabaseWithLogs(r *testEnv) (server string, volumes []string) {
	server, volume := addDatabase(r)
	volumes = []string{volume}
	for index := range 2 {
		volumes = append(volumes, r.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: server}}}))
		r.Guests.MountAt(server, volumes[index+1], fmt.Sprint("/logs", index))
	}
	return server, volumes
}

func runWithThreeVolumes(t *testing.T, test func(t *testing.T, r *testEnv, server string, volumes []string)) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server, volumes := addDatabaseWithLogs(r)
		test(t, r, server, volumes)
	}, berthtest.WithGuests)
}

func newMoveOfAll(r *testEnv, from, to string, volumes []string) *api.MoveRequest {
	request := r.MoveRequest(from, to, volumes...)
	request.AllowStop, request.Services = false, services
	return request
}

func assertServingAll(t *testing.T, r *testEnv, server string, volumes []string) {
	t.Helper()
	r.AssertServer(server, sim.Running, volumes...)
	assert.Equal(t, []string{"/data", "/logs0", "/logs1"}, cloud.MapSlice(volumes, func(id string) string { return r.Guests.MountPoint(server, id) }))
	assert.True(t, r.Guests.ServiceRuns(server))
}

func TestTheOtherVolumesDoNotWaitForADetachThatHangs(t *testing.T) {
	t.Parallel()
	for name, newRequest := range map[string]func(r *testEnv, from string, volumes []string) api.Request{
		"move": func(r *testEnv, from string, volumes []string) api.Request {
			return newMoveOfAll(r, from, r.AddRunningServer("standby"), volumes)
		},
		"warm": func(r *testEnv, from string, _ []string) api.Request { return newWarmReplaceRequest(r, from) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
				from, volumes := addDatabaseWithLogs(r)
				// This detach ends only when its server stops.
				r.InjectFault(sim.Fault{Op: sim.OpDetach, Kind: sim.Hang, Skip: 2, Times: 1})

				operation := r.StartOperation(newRequest(r, from, volumes))

				if r.Name == "gce" {
					// There the detach fails, so the rollback begins by itself.
					r.RequireFailure(operation, api.RolledBack)
					assert.Len(t, r.GetDevices(from), len(volumes))
					return
				}
				assert.Contains(t, strings.ToLower(r.AwaitPause(operation)), "could not detach")
				assert.Equal(t, 2, r.CountChanges(sim.OpAttach), "the other two volumes have gone on")
				require.NoError(t, operation.Abort(r.Context()))
				r.WaitUntil(func() bool { return len(r.GetDevices(from)) == len(volumes) }, "the rollback has returned them")
			}, berthtest.WithGuests, func(s *berthtest.Settings) { s.Timing.Detach = 2 * time.Second })
		})
	}
}

func TestAFailureAfterEarlyAttachesReturnsEveryVolume(t *testing.T) {
	runWithThreeVolumes(t, func(t *testing.T, r *testEnv, from string, volumes []string) {
		to := r.AddRunningServer("standby")
		for op, expected := range map[sim.Op]string{sim.OpDetach: "could not detach", sim.OpAttach: "could not attach"} {
			for _, request := range []api.Request{newMoveOfAll(r, from, to, volumes), newWarmReplaceRequest(r, from)} {
				r.InjectFault(sim.Fault{Op: op, Kind: sim.Deny, Skip: 2, Times: 1})

				assert.Contains(t, strings.ToLower(r.RequireFailure(r.StartOperation(request), api.RolledBack)), expected)

				assertServingAll(t, r, from, volumes)
				r.AssertServer(to, sim.Running)
				assert.ElementsMatch(t, []string{from, to}, r.ListLiveServers())
			}
		}
	})
}

func TestWarm_ARollbackBeforeAnyAttachRestoresTheOldServerFirst(t *testing.T) {
	runWithThreeVolumes(t, func(t *testing.T, r *testEnv, old string, volumes []string) {
		r.InjectFault(newPermanentFault(sim.OpDetach, sim.Deny))
		r.InterceptCall(sim.OpStop, func() { assert.True(t, r.Guests.ServiceRuns(old), "when the new server is stopped") })

		r.RequireFailure(r.StartOperation(newWarmReplaceRequest(r, old)), api.RolledBack)

		assertServingAll(t, r, old, volumes)
	})
}

func TestWarm_TheNewServersServicesStopBeforeTheOldOnesDo(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, old, volume string) {
		r.InterceptCall(sim.OpDetach, func() {
			for _, id := range r.ListLiveServers() {
				assert.False(t, r.Guests.ServiceRuns(id))
			}
		})
		assertServing(t, r, r.Run(newWarmReplaceRequest(r, old)).GetServer(), volume)
	})
}

// The longer latency exceeds the time for which an activity waits for the change before its own.
func TestAServerThatTakesOneChangeAtATimeGetsThemInOrder(t *testing.T) {
	t.Parallel()
	for _, latency := range []time.Duration{200 * time.Millisecond, 2500 * time.Millisecond} {
		t.Run(latency.String(), func(t *testing.T) {
			t.Parallel()
			berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
				server, volumes := r.AddRunningServer("db"), r.AddFreeVolumes(3)
				detach := r.DetachRequest(server, volumes...)
				detach.AllowStop, detach.AssumeUnmounted = false, true

				r.Run(r.AttachRequest(server, volumes...))
				r.AssertServer(server, sim.Running, volumes...)
				r.Run(detach)
				r.AssertServer(server, sim.Running)

				if changes := r.ListChanges(); r.Name != "aws" {
					assert.Equal(t, slices.Concat(volumes, volumes), cloud.MapSlice(changes, func(c sim.Change) string { return c.Volume }))
					for index := 1; index < len(changes); index++ {
						assert.False(t, changes[index].Start.Before(changes[index-1].End), "change %d overlaps with the previous one", index)
					}
				}
			}, func(s *berthtest.Settings) {
				s.Sim.Attach, s.Sim.Detach = sim.NewFixedLatency(latency), sim.NewFixedLatency(latency)
			})
		})
	}
}
