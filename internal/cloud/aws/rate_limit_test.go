package aws_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"errors"

	"github.com/berth/berth/internal/batch"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/simtest"
)

func TestTheRateShareBoundsAnSSMClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := ec2sim.New(sim.Options{})
		client := simtest.ServeInMemory(t, api)
		client.RateLimiter = apiclient.NewRateLimiter(0.01)
		driver, err := openDriver(t.Context(), client)
		require.NoError(t, err)
		ssmClient := ssm.NewFromConfig(driver.Settings())
		input := &ssm.DescribeInstanceInformationInput{Filters: []types.InstanceInformationStringFilter{{Key: new("InstanceIds"), Values: []string{"i-1"}}}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()

		_, firstErr := ssmClient.DescribeInstanceInformation(ctx, input)
		_, secondErr := ssmClient.DescribeInstanceInformation(ctx, input)

		require.NoError(t, firstErr)
		assert.Equal(t, fault.Throttled, fault.CodeOf(secondErr))
	})
}

// The workload imitates a worker: 64 operations at once, which read directly before their change and poll in batches after it.
func TestABurstOfAttachesReachesEC2sRateWithoutThrottling(t *testing.T) {
	const operationCount, attachesPerOperation, readsPerAttach = 64, 4, 3
	const attachCount, pollInterval = operationCount * attachesPerOperation, 150 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		w := newTestEnvWithOptions(t, sim.Options{RateLimits: true, Attach: sim.Latency{Min: time.Second, Max: 4 * time.Second}})
		ctx, properties := t.Context(), w.driver.Properties()
		options := batch.Options{
			Limiter:   rate.NewLimiter(rate.Limit(properties.PollsPerSecond), int(properties.PollsPerSecond)),
			BatchSize: properties.ReadBatchSize, MinDelay: 2 * time.Millisecond, Timeout: time.Minute,
		}
		volumePoller := batch.New(options, w.driver.GetVolumes, func(v cloud.Volume) string { return v.ID })
		serverPoller := batch.New(options, w.driver.GetServers, func(s cloud.Server) string { return s.ID })
		attachVolume := func(serverID, volumeID, device string) (err error) {
			for range readsPerAttach {
				_, serverErr := w.driver.GetServers(ctx, []string{serverID})
				_, volumeErr := w.driver.GetVolumes(ctx, []string{volumeID})
				err = errors.Join(err, serverErr, volumeErr)
			}
			err = errors.Join(err, w.driver.AttachVolume(ctx, cloud.AttachSpec{Server: serverID, Volume: volumeID, Device: device}))
			for volume := (cloud.Volume{}); err == nil && volume.State != cloud.VolumeReady; {
				time.Sleep(time.Until(time.Now().Truncate(pollInterval).Add(pollInterval)))
				volume, err = volumePoller.GetOne(ctx, volumeID)
			}
			_, serverErr := serverPoller.GetOne(ctx, serverID)
			return errors.Join(err, serverErr)
		}
		start := time.Now()

		var operations sync.WaitGroup
		for range operationCount {
			serverID := w.Cloud.AddServer(sim.Server{})
			operations.Go(func() {
				for i := range attachesPerOperation {
					assert.NoError(t, attachVolume(serverID, w.Cloud.AddVolume(sim.Volume{}), "/dev/sd"+string('f'+rune(i))))
				}
			})
		}
		operations.Wait()

		seconds, callCount := time.Since(start).Seconds(), len(w.Cloud.ListCalls())
		t.Logf("%d attaches took %.1f s and %d calls", attachCount, seconds, callCount)
		assert.Zero(t, w.CountThrottledCalls())
		assert.Greater(t, attachCount/seconds, 4.5, "attaches a second, of the 5 that EC2 allows")
		assert.Less(t, callCount, 6*attachCount)
	})
}
