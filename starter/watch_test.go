package starter_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/converter"

	"github.com/berth/berth/api"
	"github.com/berth/berth/starter"
)

// watcher records one call of Watch.
type watcher struct {
	cancel context.CancelFunc
	done   chan struct{}
	result *api.Result
	err    error

	mutex   sync.Mutex
	reports []*api.Progress
}

func startWatcher(t *testing.T, client *starter.Client) *watcher {
	ctx, cancel := context.WithCancel(t.Context())
	w := &watcher{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.result, w.err = client.Operation("id").Watch(ctx, func(progress *api.Progress) {
			w.mutex.Lock()
			defer w.mutex.Unlock()
			w.reports = append(w.reports, progress)
		})
	}()
	return w
}

func (w *watcher) getReports() []*api.Progress {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return slices.Clone(w.reports)
}

// getStepCounts returns the number of steps in each report.
func (w *watcher) getStepCounts() (counts []int) {
	for _, progress := range w.getReports() {
		counts = append(counts, len(progress.GetSteps()))
	}
	return counts
}

// runWithFakeTemporal runs test on a virtual clock. It also fails if a goroutine outlives the last watcher.
func runWithFakeTemporal(t *testing.T, test func(*testing.T, *fakeTemporal, *starter.Client)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		temporal := newFakeTemporal()
		test(t, temporal, starter.New(temporal))
	})
}

func TestWatchersShareOneQueryForEachChange(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		var watchers []*watcher
		for range 240 {
			watchers = append(watchers, startWatcher(t, client))
		}
		for range 3 {
			time.Sleep(5 * time.Second)
			temporal.addStep()
		}
		time.Sleep(5 * time.Second)
		temporal.closeRun()
		closedAt := time.Now()

		for _, w := range watchers {
			<-w.done
			require.NoError(t, w.err)
			require.Equal(t, "run-0", w.result.GetServer())
			require.Equal(t, []int{1, 2, 3, 4, 4}, w.getStepCounts())
			require.Equal(t, api.StateDone, w.getReports()[4].GetState())
		}
		assert.Equal(t, 5, temporal.getQueryCount())
		assert.Zero(t, time.Since(closedAt), "the result must not wait for an interval")
		assert.NotSame(t, watchers[0].result, watchers[1].result)
		assert.NotSame(t, watchers[0].getReports()[0], watchers[1].getReports()[0])
	})
}

func TestQueryRateOfOneWatcher(t *testing.T) {
	for name, c := range map[string]struct {
		stepInterval, queryLatency time.Duration
		maxQueriesPerMinute        int
	}{
		"idle history":      {time.Minute, 0, 6},
		"busy history":      {100 * time.Millisecond, 0, 240},
		"overloaded worker": {100 * time.Millisecond, 500 * time.Millisecond, 13},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
				temporal.queryLatency = c.queryLatency
				w := startWatcher(t, client)
				for range time.Minute / c.stepInterval {
					time.Sleep(c.stepInterval)
					temporal.addStep()
				}
				assert.LessOrEqual(t, temporal.getQueryCount(), c.maxQueriesPerMinute)
				temporal.closeRun()
				<-w.done
				assert.Greater(t, len(w.getReports()), 1)
			})
		})
	}
}

func TestABlockedWatcherDelaysNoOtherAndGetsTheLatestProgress(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		unblock := make(chan struct{})
		var stepCounts []int
		var blocked sync.WaitGroup
		blocked.Go(func() {
			_, err := client.Operation("id").Watch(t.Context(), func(progress *api.Progress) {
				stepCounts = append(stepCounts, len(progress.GetSteps()))
				<-unblock
			})
			assert.NoError(t, err)
		})
		other := startWatcher(t, client)
		for range 2 {
			time.Sleep(time.Second)
			temporal.addStep()
		}
		time.Sleep(time.Second)
		temporal.closeRun()
		<-other.done
		assert.Equal(t, []int{1, 2, 3, 3}, other.getStepCounts())

		close(unblock)
		blocked.Wait()
		assert.Equal(t, []int{1, 3}, stepCounts)
	})
}

func TestQueriesEndWithTheLastWatcher(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		first := startWatcher(t, client)
		time.Sleep(time.Second)
		second := startWatcher(t, client)
		time.Sleep(time.Second)
		first.cancel()
		<-first.done
		require.ErrorIs(t, first.err, context.Canceled)
		temporal.addStep()
		time.Sleep(time.Second)
		assert.Equal(t, []int{1, 2}, second.getStepCounts())

		second.cancel()
		<-second.done
		queryCount := temporal.getQueryCount()
		temporal.addStep()
		time.Sleep(time.Minute)
		assert.Equal(t, queryCount, temporal.getQueryCount())
	})
}

func TestANewWatcherGetsNoProgressFromBeforeItsCall(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		startWatcher(t, client)
		time.Sleep(time.Second)
		temporal.addStep()
		late := startWatcher(t, client)
		time.Sleep(time.Second)
		assert.Equal(t, []int{2}, late.getStepCounts())
	})
}

func TestAWatcherOfAReusedIDGetsTheResultOfTheNewRun(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		temporal.resultLatency = time.Second
		first := startWatcher(t, client)
		time.Sleep(time.Second)
		temporal.closeRun()
		temporal.startRun()
		second := startWatcher(t, client)
		<-first.done
		temporal.closeRun()
		<-second.done
		assert.Equal(t, []string{"run-0", "run-1"}, []string{first.result.GetServer(), second.result.GetServer()})
	})
}

func TestProgressContinuesWhenTheHistoryPollEnds(t *testing.T) {
	for name, endPoll := range map[string]func(*fakeTemporal){
		"continue-as-new": (*fakeTemporal).continueAsNew,
		"error":           func(f *fakeTemporal) { f.updateState(func(*fakeRun) { f.isHistoryBroken = true }) },
	} {
		t.Run(name, func(t *testing.T) {
			runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
				w := startWatcher(t, client)
				time.Sleep(time.Second)
				endPoll(temporal)
				time.Sleep(time.Second)
				temporal.addStep()
				time.Sleep(time.Second)
				assert.Equal(t, []int{1, 2}, w.getStepCounts())
			})
		})
	}
}

func TestAWatcherReportsAMissingWorkerUntilItReturns(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		w := startWatcher(t, client)
		time.Sleep(time.Second)
		temporal.updateState(func(*fakeRun) { temporal.isWorkerDown = true })
		time.Sleep(20 * time.Second)
		temporal.updateState(func(*fakeRun) { temporal.isWorkerDown = false })
		time.Sleep(time.Second)

		require.Equal(t, []int{1, 1, 1}, w.getStepCounts())
		assert.Contains(t, w.getReports()[1].GetWaitingFor(), "no worker has taken it")
		assert.Empty(t, w.getReports()[2].GetWaitingFor())
	})
}

func TestABusyWorkerIsNotReportedAsMissing(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		temporal.isWorkerBusy = true
		w := startWatcher(t, client)
		operation, err := client.Operation("id").Get(t.Context())
		require.NoError(t, err)
		time.Sleep(time.Minute)

		require.Len(t, w.getReports(), 1)
		for _, progress := range []*api.Progress{operation.GetProgress(), w.getReports()[0]} {
			assert.Equal(t, "a worker to respond; the workers are busy, or have just stopped", progress.GetWaitingFor())
		}
	})
}

func TestGetSharesOneQueryForEachHistoryLength(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		temporal.queryLatency = 100 * time.Millisecond
		cancelledCtx, cancel := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		callers.Go(func() { _, _ = client.Operation("id").Get(cancelledCtx) })
		synctest.Wait()
		cancel()
		for _, expectedStepCount := range []int{1, 2} {
			for range 240 {
				callers.Go(func() {
					operation, err := client.Operation("id").Get(t.Context())
					if assert.NoError(t, err) {
						assert.Len(t, operation.GetProgress().GetSteps(), expectedStepCount)
					}
				})
			}
			// The history grows while the query is in flight.
			synctest.Wait()
			temporal.addStep()
		}
		callers.Wait()
		assert.Equal(t, 2, temporal.getQueryCount())
	})
}

func TestConcurrentCallsOfGetShareTheNextDescribe(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		temporal.describeLatency = 100 * time.Millisecond
		_, err := client.Operation("id").Get(t.Context())
		require.NoError(t, err)
		var callers sync.WaitGroup
		callers.Go(func() { _, _ = client.Operation("id").Get(t.Context()) })
		// The Describe in flight has the old history length, whose progress is cached.
		synctest.Wait()
		temporal.addStep()
		for range 240 {
			callers.Go(func() {
				operation, err := client.Operation("id").Get(t.Context())
				if assert.NoError(t, err) {
					assert.Len(t, operation.GetProgress().GetSteps(), 2)
				}
			})
		}
		callers.Wait()
		assert.Equal(t, 3, temporal.describeCount)
	})
}

func TestGetShowsNoProgressSoonAfterTheWorkerHasStopped(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		for _, isWorkerDown := range []bool{false, true, false} {
			temporal.updateState(func(*fakeRun) { temporal.isWorkerDown = isWorkerDown })
			time.Sleep(2 * time.Second)
			operation, err := client.Operation("id").Get(t.Context())
			require.NoError(t, err)
			assert.Equal(t, isWorkerDown, len(operation.GetProgress().GetSteps()) == 0)
			assert.Equal(t, isWorkerDown, strings.Contains(operation.GetProgress().GetWaitingFor(), "no worker has taken it"))
		}
	})
}

func TestAScheduledOperationIsNotQueriedBeforeItsStartOrItsFirstTask(t *testing.T) {
	for _, hasEarlyTask := range []bool{false, true} {
		runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
			temporal.executionTime, temporal.runs[0].stepCount = time.Now().Add(time.Hour), 0
			w := startWatcher(t, client)
			time.Sleep(59 * time.Minute)
			assert.Zero(t, temporal.getQueryCount())
			if hasEarlyTask {
				temporal.addStep()
			} else {
				time.Sleep(time.Minute)
			}
			time.Sleep(time.Second)
			assert.Len(t, w.getReports(), 1)
		})
	}
}

func TestFailingQueriesBackOff(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		temporal.queryErr = serviceerror.NewWorkflowNotReady("the workflow task has failed")
		w := startWatcher(t, client)
		time.Sleep(10 * time.Minute)
		assert.Less(t, temporal.getQueryCount(), 70)
		require.Len(t, w.getReports(), 1)
		assert.Contains(t, w.getReports()[0].GetWaitingFor(), "its workflow task to succeed")
	})
}

func TestGetReportsAMissingWorkerAfterTheStartDelay(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		temporal.executionTime, temporal.isWorkerDown = time.Now().Add(-time.Minute), true
		operation, err := client.Operation("id").Get(t.Context())
		require.NoError(t, err)
		assert.Contains(t, operation.GetProgress().GetWaitingFor(), "no worker has taken it")
	})
}

func TestListReadsOnlyTheInputsThatItNeeds(t *testing.T) {
	runWithFakeTemporal(t, func(t *testing.T, temporal *fakeTemporal, client *starter.Client) {
		for _, server := range []string{"db", "web"} {
			// A memo of format 1 has no state.
			memo, err := converter.GetDefaultDataConverter().ToPayload(api.Subject{Cloud: "aws", Servers: []string{server}})
			require.NoError(t, err)
			info := &workflowpb.WorkflowExecutionInfo{Memo: &commonpb.Memo{Fields: map[string]*commonpb.Payload{api.SubjectMemo: memo}}}
			temporal.listed = append(temporal.listed, slices.Repeat([]*workflowpb.WorkflowExecutionInfo{info}, 16)...)
		}
		start := time.Now()
		list, err := client.List(t.Context(), &api.ListRequest{Server: "db", IncludeDryRuns: true})
		require.NoError(t, err)
		require.Len(t, list.GetOperations(), 16)
		assert.True(t, list.GetOperations()[0].GetDryRun())
		assert.Equal(t, 16, temporal.startReadCount)
		assert.Equal(t, 2*time.Second, time.Since(start), "8 reads run at once")

		temporal.isHistoryBroken = true
		_, err = client.List(t.Context(), &api.ListRequest{})
		assert.ErrorContains(t, err, "the history is unavailable")
	})
}
