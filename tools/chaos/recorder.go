package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/sim/ec2sim"
)

// changedCount is the report's count of the operations that changed the cloud, whether they succeeded or were rolled back.
const changedCount = "operations that changed something"

// recorder collects the events of a run. It is safe for concurrent use.
type recorder struct {
	// serial is the number of requests sent, and makes their IDs unique.
	serial atomic.Int64

	mu     sync.Mutex
	counts map[string]int
	spans  []span
	// errors are the operations' failure messages. violations describe each broken promise and false message, and fail the run.
	errors, violations []string
	// pauses has the reason of each pause that outlasted the automatic retries.
	pauses []string
	sent   []*sentOperation
	// changeWindows, groupReads and waitingOperations are keyed by operation ID, and serverChanges by server ID.
	changeWindows     map[string]changeWindow
	groupReads        map[string][]time.Time
	waitingOperations map[string]bool
	serverChanges     map[string][]changeEvent
}

func (r *recorder) countEvent(event string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[event]++
}

func (r *recorder) countEventIf(hasOccurred bool, event string) {
	if hasOccurred {
		r.countEvent(event)
	}
}

func (r *recorder) getCount(event string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts[event]
}

func (r *recorder) recordSpan(s span) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spans = append(r.spans, s)
}

func (r *recorder) recordPause(id, reason string) {
	r.countEvent(pausedForPersonCount)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pauses = append(r.pauses, id+": "+reason)
}

func (r *recorder) reportViolation(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.violations = append(r.violations, fmt.Sprintf(format, args...))
}

func (r *recorder) hasViolations() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.violations) > 0
}

func (r *recorder) recordOutcome(id string, result *api.Result, err error) {
	r.countEvent("ended as " + cmp.Or(string(api.TypeOf(err)), api.StateDone))
	r.countEventIf(len(result.GetSteps()) > 0 || err != nil && strings.Contains(err.Error(), "Everything was rolled back"), changedCount)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.errors = append(r.errors, id+": "+err.Error())
	}
}

func (w *chaosRun) printReport(elapsed time.Duration) error {
	totalTakeOutCount := 0
	for _, s := range w.groups {
		takeOutCount, _ := s.checkAvailability()
		totalTakeOutCount += takeOutCount
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts["members taken out of service"] = totalTakeOutCount
	for _, cloud := range w.clouds.All {
		for kind, n := range cloud.CountTriggeredFaults() {
			w.counts["cloud fault: "+string(kind)] += n
		}
		w.counts["reads from a replica that lagged"] += cloud.CountLaggedReads()
		for _, violation := range cloud.ListViolations() {
			if w.adversarial && isReportedByChecker(violation) {
				w.counts["invariant violations, lost races against the actor included: "+string(violation.Kind)]++
			}
		}
	}
	w.counts["group waits"] = len(w.waitingOperations)
	w.counts["calls past EC2's rate limits"] = int(w.clouds.GetCloud("aws").Frontend.(*ec2sim.API).CountThrottledCalls())
	for _, event := range slices.Sorted(maps.Keys(w.counts)) {
		fmt.Printf("%6d  %s\n", w.counts[event], event)
	}
	for _, pause := range w.pauses {
		fmt.Println("Paused for a person:", pause)
	}
	fmt.Printf("It took %.0f s. At rest, the spared worker has %s; with its cache emptied, %s.\n", elapsed.Seconds(), w.workers[0].formatResourceUsage(""), w.workers[0].formatResourceUsage(purgePath))
	if len(w.violations) > 0 {
		return errors.New("a promise is broken, or a message is false:\n  " + strings.Join(w.violations, "\n  "))
	}
	fmt.Println("No promise was broken, and no message was false.")
	return nil
}
