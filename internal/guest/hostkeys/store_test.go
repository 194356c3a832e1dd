package hostkeys_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/guest/hostkeys"
	"github.com/berth/berth/internal/guest/ssh"
	"github.com/berth/berth/internal/worker"
)

func TestMain(m *testing.M) { berthtest.RunTests(m) }

func loadFingerprints(t *testing.T, r *berthtest.Env, serverID string) []string {
	fingerprints, err := hostkeys.Store{Temporal: r.Client.Temporal, Provider: r.Name}.LoadFingerprints(t.Context(), serverID)
	assert.NoError(t, err)
	return fingerprints
}

// emptyConsole is a cloud whose servers have been rebooted since they published their keys.
type emptyConsole struct{ cloud.GuestLocator }

func (emptyConsole) GetHostKeys(context.Context, string) ([]string, error) { return nil, nil }

func TestAnotherWorkerTrustsAKeyThatAWorkerHasVerified(t *testing.T) {
	r := berthtest.New(t, "openstack", berthtest.WithGuests)
	server, unverifiedServer := r.AddRunningServer("db"), r.AddRunningServer("other")
	_, err := r.Client.Inspect(r.Context(), &api.InspectRequest{Cloud: r.Name, Server: server})
	require.NoError(t, err)
	r.WaitUntil(func() bool { return len(loadFingerprints(t, r, server)) == 1 }, "the key is stored")
	operations, err := r.Client.List(r.Context(), &api.ListRequest{})
	require.NoError(t, err)
	assert.Empty(t, operations.GetOperations())
	assert.Zero(t, r.CountMutatingCalls())

	config := r.Config.Clouds[r.Name]
	driver, err := config.Open(t.Context())
	require.NoError(t, err)
	channel := ssh.New(*config.SSH, emptyConsole{driver.(cloud.GuestLocator)})
	channel.KeyStore = hostkeys.Store{Temporal: r.Client.Temporal, TaskQueue: r.Client.TaskQueue, Provider: r.Name}

	require.NoError(t, channel.CheckReady(t.Context(), server))
	require.ErrorContains(t, channel.CheckReady(t.Context(), unverifiedServer), "untrusted host key")
}

func TestKeysAreReadWithoutAWorkerUntilTheWorkflowIsTerminated(t *testing.T) {
	r := berthtest.New(t, "openstack", func(s *berthtest.Settings) { s.NoWorker = true })
	store := hostkeys.Store{Temporal: r.Client.Temporal, TaskQueue: r.Client.TaskQueue, Provider: r.Name}
	server := r.AddRunningServer("db")
	assert.Empty(t, loadFingerprints(t, r, server))

	require.NoError(t, store.SaveFingerprint(t.Context(), server, "key"))
	assert.Equal(t, []string{"key"}, loadFingerprints(t, r, server))

	require.NoError(t, r.Client.Temporal.TerminateWorkflow(t.Context(), "host-keys/openstack/"+server, "", "the key has leaked"))
	assert.Empty(t, loadFingerprints(t, r, server))
}

func TestKeysSurviveAContinueAsNew(t *testing.T) {
	if testing.Short() {
		t.Skip("it fills a whole history")
	}
	r := berthtest.New(t, "openstack", func(s *berthtest.Settings) { s.NoWorker = true })
	store := hostkeys.Store{Temporal: r.Client.Temporal, TaskQueue: r.Client.TaskQueue, Provider: r.Name}
	server := r.AddRunningServer("db")
	for i := range 501 {
		require.NoError(t, store.SaveFingerprint(t.Context(), server, strconv.Itoa(i%2)))
	}
	getRun := func() client.WorkflowRun {
		return r.Client.Temporal.GetWorkflow(t.Context(), "host-keys/openstack/"+server, "")
	}
	firstRunID := getRun().GetRunID()

	w := worker.New(r.Client.Temporal, worker.Options{Config: r.Config, TaskQueue: r.Client.TaskQueue})
	require.NoError(t, w.Start())
	t.Cleanup(w.Stop)

	r.WaitUntil(func() bool { return getRun().GetRunID() != firstRunID }, "it continues as new")
	assert.Equal(t, []string{"1", "0"}, loadFingerprints(t, r, server))
}

func TestCheckHostExists(t *testing.T) {
	berthtest.OnEachCloud(t, func(t *testing.T, r *berthtest.Env) {
		checker := hostkeys.Checker{Clouds: r.Config.NewActivities(nil, berthtest.QuickTiming()).Clouds}
		server := hostkeys.Server{Cloud: r.Name, ID: r.AddRunningServer("db")}
		exists, err := checker.CheckHostExists(t.Context(), server)
		require.NoError(t, err)
		assert.True(t, exists)

		r.Run(&api.DestroyRequest{Cloud: r.Name, Server: server.ID})

		exists, err = checker.CheckHostExists(t.Context(), server)
		require.NoError(t, err)
		assert.False(t, exists)
	})
}
