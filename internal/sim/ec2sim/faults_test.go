package ec2sim_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
)

func TestMutatingCallsReportTheCurrentStateUnderLag(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	id := api.Cloud.AddServer(sim.Server{State: sim.Stopped})
	api.Cloud.SetLag(sim.Lag{External: time.Hour})
	require.NoError(t, api.Cloud.StartServerExternally(id))

	assert.Contains(t, sendQuery(api, "DescribeInstances"), "<name>stopped</name>")
	assert.Contains(t, sendQuery(api, "StopInstances&InstanceId.1="+id), "<previousState><code>16</code><name>running</name>")
}

func TestExpiredCredentialsBecomeValidAgain(t *testing.T) {
	current := time.Now()
	api := ec2sim.New(sim.Options{Now: func() time.Time { return current }})
	id := api.Cloud.AddServer(sim.Server{})
	api.Cloud.ExpireCredentials(10 * time.Second)

	assert.Contains(t, sendQuery(api, "DescribeInstances"), "<Code>RequestExpired</Code>")
	assert.Contains(t, sendQuery(api, "StopInstances&InstanceId.1="+id), "<Code>RequestExpired</Code>")
	current = current.Add(10 * time.Second)
	assert.Contains(t, sendQuery(api, "DescribeInstances"), "<name>running</name>")
}

func TestServerFailsAtLaunchWithItsReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := ec2sim.New(sim.Options{Launch: sim.NewFixedLatency(4 * time.Second), Delete: sim.NewFixedLatency(time.Second)})
		api.Cloud.InjectFault(sim.Fault{Op: sim.OpLaunch, Kind: sim.FailAtLaunch, Times: 1})
		_, err := api.Cloud.LaunchServer(sim.Server{})
		require.NoError(t, err)

		for _, state := range []string{"pending", "shutting-down", "terminated"} {
			assert.Contains(t, sendQuery(api, "DescribeInstances"), "<name>"+state+"</name>")
			time.Sleep(time.Second)
			synctest.Wait()
		}
		assert.Contains(t, sendQuery(api, "DescribeInstances"), "<code>Client.InvalidKMSKey.InvalidState</code>")
	})
}

func TestLateRequestArrivesAfterItsDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := ec2sim.New(sim.Options{})
		id := api.Cloud.AddServer(sim.Server{})
		api.Cloud.InjectFault(sim.Fault{Op: sim.OpStop, Kind: sim.Late, Times: 1, Delay: sim.NewFixedLatency(75 * time.Second)})
		sent := api.Cloud.GetInstant()
		assert.PanicsWithError(t, http.ErrAbortHandler.Error(), func() { sendQuery(api, "StopInstances&InstanceId.1="+id) })

		time.Sleep(74 * time.Second)
		assert.Zero(t, api.Cloud.CountChanges(sim.OpStop))
		time.Sleep(2 * time.Second)
		assert.Equal(t, 1, api.Cloud.CountChanges(sim.OpStop))
		assert.Equal(t, sent, api.Cloud.FindSendInstant(api.Cloud.GetInstant()))
	})
}
