//go:build e2e

package upgrade_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

const (
	aws       = "aws"
	openStack = "openstack"
	gce       = "gce"
	scaleway  = "scaleway"
)

const (
	// stallTimeout ends all waits once no scenario has advanced for this long. A timeout for
	// each single wait would depend on the machine's load, since the scenarios share one worker.
	stallTimeout = 3 * time.Minute
	// The interval between polls grows with the wait, since a hundred scenarios poll one Temporal server.
	minPollInterval, maxPollInterval = 250 * time.Millisecond, 3 * time.Second
	// idlePeriod is how long a paused or queued operation is observed after the upgrade.
	// It exceeds the time in which an operation that wrongly continued would retake its locks and make a change.
	idlePeriod = 45 * time.Second
)

// environment is one scenario's own simulated cloud, and its connection to the build that is running.
type environment struct {
	*local.Cloud
	t        *testing.T
	harness  *harness
	scenario scenario
	clouds   *local.Clouds
	// cloudName is the cloud's name in berth.yaml.
	cloudName   string
	client      *starter.Client
	interceptor interceptor
	tracked     []trackedWorkflow
	reportReady func()

	// keepsFaults leaves it to the scenario to clear its faults after the upgrade.
	keepsFaults bool
	// stateAtUpgrade is the state that the released build left behind.
	stateAtUpgrade cloudState
	// terraformState is set by the scenario that runs the released provider.
	terraformState []byte
}

func newEnvironment(h *harness, s scenario, index int) *environment {
	options := sim.NewScaledOptions(30 * time.Millisecond)
	// The seed determines the resource IDs, so that no two scenarios share a lock.
	options.Seed, options.Agents = uint64(index+1), !s.withoutGuest
	clouds, err := local.StartClouds(0, options)
	require.NoError(h.t, err)
	e := &environment{Cloud: clouds.GetCloud(s.provider), harness: h, scenario: s, clouds: clouds, cloudName: strings.ToLower(s.name)}
	h.t.Cleanup(func() {
		e.clearFaults()
		clouds.Close()
	})
	e.interceptor.resetRules()
	e.OnCall(e.interceptor.interceptCall)
	e.Guests.OnCommand(e.interceptor.runCommand)
	return e
}

func (e *environment) runScenario(t *testing.T) {
	e.t, e.client = t, e.harness.released.client
	e.scenario.run(e)
	assert.Empty(t, e.ListViolations(), "invariant violations that the cloud recorded")
}

// waitForUpgrade returns once the released build has been killed and the current one runs.
func (e *environment) waitForUpgrade() {
	e.reportReady()
	<-e.harness.upgraded
	if e.harness.current == nil {
		e.t.Skip("the current build was not started")
	}
	e.client = e.harness.current.client
}

// prepareForUpgrade runs while neither build does.
func (e *environment) prepareForUpgrade() {
	e.stateAtUpgrade = e.readCloudState()
	if !e.keepsFaults {
		e.clearFaults()
	}
}

func (e *environment) injectFaults(faults ...fault) {
	for _, inject := range faults {
		inject(e)
	}
}

func (e *environment) clearFaults() {
	e.ClearFaults()
	e.interceptor.resetRules()
}

// waitUntil polls check until it returns nil, and fails the test with its last error after stallTimeout.
func (e *environment) waitUntil(check func(context.Context) error) {
	e.t.Helper()
	const attemptTimeout = 30 * time.Second
	for start := time.Now(); ; time.Sleep(min(minPollInterval+time.Since(start)/4, maxPollInterval)) {
		ctx, cancel := context.WithTimeout(e.t.Context(), attemptTimeout)
		err := check(ctx)
		cancel()
		if err == nil {
			e.harness.lastAdvance.Store(new(time.Now()))
			return
		}
		isStalled := min(time.Since(start), time.Since(*e.harness.lastAdvance.Load())) > stallTimeout
		if _, hasEnded := errors.AsType[*endedError](err); hasEnded || isStalled {
			require.NoError(e.t, err)
		}
	}
}

// endedError ends a wait for an operation that has ended, and so will never reach the expected state.
type endedError struct{ operation *api.Operation }

func (e *endedError) Error() string { return fmt.Sprintf("the operation has ended: %v", e.operation) }

// startOperation starts a request under the workflow ID id.
func (e *environment) startOperation(id string, request api.Request) {
	e.t.Helper()
	request = proto.CloneOf(request)
	message := request.ProtoReflect()
	message.Set(message.Descriptor().Fields().ByName("request_id"), protoreflect.ValueOfString(id))
	_, err := e.client.Start(e.t.Context(), request)
	require.NoError(e.t, err)
}

// waitForFault waits until a call of the operation id is held, or one of its health checks has failed.
func (e *environment) waitForFault(id string) {
	e.t.Helper()
	e.waitUntil(func(ctx context.Context) error {
		if e.interceptor.isTriggered() {
			return nil
		}
		if operation, err := e.client.Operation(id).Describe(ctx); err == nil && operation.GetEnded() != nil {
			operation, _ = e.client.Operation(id).Get(ctx)
			return &endedError{operation}
		}
		return errors.New("no call has been held, and no health check has failed")
	})
}

// waitForProgress waits until the progress of the open operation id matches.
func (e *environment) waitForProgress(id string, matches func(*api.Progress) bool) {
	e.t.Helper()
	e.waitUntil(func(ctx context.Context) error { return checkProgress(ctx, e.client, id, matches) })
}

func checkProgress(ctx context.Context, client *starter.Client, id string, matches func(*api.Progress) bool) error {
	progress, err := client.Operation(id).Progress(ctx)
	switch state := progress.GetState(); {
	case err != nil:
		return err
	case state == api.StateDone || state == api.StateFailed:
		operation, _ := client.Operation(id).Get(ctx)
		return &endedError{operation}
	case !matches(progress):
		return fmt.Errorf("operation %s has unexpected progress: %v", id, progress)
	}
	return nil
}

func isPaused(progress *api.Progress) bool { return progress.GetState() == api.StatePaused }

// waitForEnd returns the operation id once it has ended. It polls, because
// Operation.Wait follows one run, and an upgrade may replace that run.
func (e *environment) waitForEnd(id string) *api.Operation {
	e.t.Helper()
	handle := e.client.Operation(id)
	e.waitUntil(func(ctx context.Context) error {
		operation, err := handle.Describe(ctx)
		if err == nil && operation.GetEnded() == nil {
			return fmt.Errorf("operation %s is still %s", id, operation.GetState())
		}
		return err
	})
	operation, err := handle.Get(e.t.Context())
	require.NoError(e.t, err)
	return operation
}

// requireSuccess waits for the operation id to succeed and to be listed as done, and returns its result.
func (e *environment) requireSuccess(id string) *api.Result {
	e.t.Helper()
	operation := e.waitForEnd(id)
	require.Nil(e.t, operation.GetFailure(), "failure of %s", id)
	e.waitUntilListed(id, api.StateDone, &api.ListRequest{Server: operation.GetServer()})
	return operation.GetResult()
}

// requireFailure waits for the operation id to fail with expectedType, and to be listed as failed.
func (e *environment) requireFailure(id string, expectedType api.ErrorType) {
	e.t.Helper()
	operation := e.waitForEnd(id)
	require.Equal(e.t, string(expectedType), operation.GetFailure().GetType(), "%v", operation)
	e.waitUntilListed(id, api.StateFailed, &api.ListRequest{Server: operation.GetServer()})
}

// waitUntilListed waits until the scenario's operations that match filter include id exactly once, in expectedState.
func (e *environment) waitUntilListed(id, expectedState string, filter *api.ListRequest) {
	e.t.Helper()
	filter.Cloud = e.cloudName
	e.waitUntil(func(ctx context.Context) error {
		page, err := e.client.List(ctx, filter)
		var states []string
		for _, operation := range page.GetOperations() {
			if operation.GetId() == id {
				states = append(states, operation.GetState())
			}
		}
		if err == nil && (len(states) != 1 || states[0] != expectedState) {
			return fmt.Errorf("the list for {%v} has %s in the states %q, expected only %q", filter, id, states, expectedState)
		}
		return err
	})
}

// assertStaysPaused checks that the operation id is paused after the upgrade, and that nothing changes during idlePeriod.
func (e *environment) assertStaysPaused(id string) {
	e.t.Helper()
	e.waitForProgress(id, isPaused)
	time.Sleep(idlePeriod)
	e.waitForProgress(id, isPaused)
	e.waitUntilListed(id, api.StatePaused, &api.ListRequest{OnlyOpen: true})
	assert.Equal(e.t, e.stateAtUpgrade, e.readCloudState(), "the cloud changed while %s was paused", id)
}
