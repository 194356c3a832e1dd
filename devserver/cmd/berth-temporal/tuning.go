package main

import (
	"time"

	dc "go.temporal.io/server/common/dynamicconfig"
)

// unlimited is a rate or count beyond what one SQLite file can serve.
const unlimited = 100_000

// buildDynamicConfig lowers latency by lifting the rate limits that protect a shared cluster. It keeps the default
// limits on a workflow's size, so that a workflow that runs here also runs on a server with default settings.
func buildDynamicConfig() dc.Client {
	return dc.StaticClient{
		// Disable the only request that would leave this machine.
		dc.EnableServerVersionCheck.Key(): false,
		// Pass the database's errors on, so that berth's readiness check can say that the disk is full.
		dc.FrontendMaskInternalErrorDetails.Key(): false,

		// At the default of 20 polls a second, every task on the single shard waits up to 50 ms.
		dc.TransferProcessorMaxPollRPS.Key(): 1000,
		dc.TimerProcessorMaxPollRPS.Key():    1000,
		// The default allowance for clock skew between hosts extends every timer to at least 1 s.
		dc.TimerProcessorMaxTimeShift.Key(): 10 * time.Millisecond,

		// With several partitions, a task may have to be forwarded to the partition that has a poller.
		dc.MatchingNumTaskqueueReadPartitions.Key():  1,
		dc.MatchingNumTaskqueueWritePartitions.Key(): 1,

		// A mutex workflow is restarted within milliseconds of closing, which the default delays by 1 s.
		dc.WorkflowIdReuseMinimalInterval.Key(): time.Duration(0),
		// By default, all but one of the queries that arrive during a workflow task are rejected.
		dc.MaxBufferedQueryCount.Key(): unlimited,
		// Task polls, history polls and queries each count against this while they are open.
		dc.FrontendMaxConcurrentLongRunningRequestsPerInstance.Key(): unlimited,

		// There is no other tenant to protect, and a throttled client backs off for a second.
		dc.FrontendRPS.Key():                                  unlimited,
		dc.FrontendMaxNamespaceRPSPerInstance.Key():           unlimited,
		dc.FrontendMaxNamespaceVisibilityRPSPerInstance.Key(): unlimited,
		dc.HistoryRPS.Key():                                   unlimited,
		dc.MatchingRPS.Key():                                  unlimited,

		// The scanners' workers poll continuously, for garbage collection that only a large cluster needs.
		dc.TaskQueueScannerEnabled.Key(): false,
		dc.HistoryScannerEnabled.Key():   false,
		// Close children directly, not through a system workflow with its own pollers.
		dc.EnableParentClosePolicyWorker.Key(): false,
	}
}
