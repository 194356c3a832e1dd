package activities

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
)

// Expectations is the part of an input that lets the activity recognise stale reads.
type Expectations struct {
	// Expected are berth's recent changes, each of which an earlier read has shown.
	Expected []consistency.Expectation `json:"expected,omitempty"`
}

func (e Expectations) getExpected() []consistency.Expectation { return e.Expected }

// readFilter discards the reads of one activity that lack a change which an earlier read has shown.
// Such a read is stale, unless someone else has reverted the change. Only time tells the two apart.
type readFilter struct {
	expected []consistency.Expectation
	timing   Timing
	// lastStaleReadAt belongs to the worker.
	lastStaleReadAt *atomic.Int64
	// isRefuted means that reads have contradicted an expectation for all of Timing.StableRead.
	// From then on every read is accepted, which bounds the delay that the activity can suffer.
	isRefuted atomic.Bool
}

type readFilterKey struct{}

// staleReadTimes has the Unix time in nanoseconds of the last read that proved stale, for each cloud.
// It is only a hint that the cloud's replicas disagree at present, so nothing is lost with the worker.
type staleReadTimes struct{ byCloud sync.Map }

func (s *staleReadTimes) getEntry(cloudName string) *atomic.Int64 {
	entry, _ := s.byCloud.LoadOrStore(cloudName, &atomic.Int64{})
	return entry.(*atomic.Int64)
}

// withReadFilter returns a context for an activity with this input.
func withReadFilter[In any](ctx context.Context, a *Activities, in In) context.Context {
	input, ok := any(in).(interface {
		getExpected() []consistency.Expectation
		getCloud() string
	})
	if !ok || len(input.getExpected()) == 0 {
		return ctx
	}
	return context.WithValue(ctx, readFilterKey{}, &readFilter{expected: input.getExpected(), timing: a.Timing, lastStaleReadAt: a.staleReadTimes.getEntry(input.getCloud())})
}

// readFresh repeats a read until it contradicts none of the activity's expectations, for at most Timing.StableRead.
func readFresh[T any](ctx context.Context, read func() (T, error), contradicts func(consistency.Expectation, T) bool) (T, error) {
	filter, ok := ctx.Value(readFilterKey{}).(*readFilter)
	if !ok {
		return read()
	}
	for start, readCount := time.Now(), 1; ; readCount++ {
		isLastRead := time.Since(start) >= filter.timing.StableRead
		state, err := read()
		switch {
		case err != nil || filter.isRefuted.Load():
			return state, err
		case !slices.ContainsFunc(filter.expected, func(e consistency.Expectation) bool { return contradicts(e, state) }):
			if readCount > 1 {
				filter.lastStaleReadAt.Store(time.Now().UnixNano())
			}
			return state, nil
		case isLastRead:
			filter.isRefuted.Store(true)
			return state, nil
		}
		time.Sleep(filter.timing.Poll)
	}
}

// confirmingReadCount is how many consecutive reads must show an unexpected state before berth acts on it, since any single read may be stale.
const confirmingReadCount = 5

// readUntilExpected returns the first state for which isExpected holds, or else that of the last of confirmingReadCount reads.
func readUntilExpected[T any](timing Timing, read func() (T, error), isExpected func(T) bool) (T, error) {
	for readCount := 1; ; readCount++ {
		if state, err := read(); err != nil || isExpected(state) || readCount == confirmingReadCount {
			return state, err
		}
		time.Sleep(timing.Poll)
	}
}

// isContradictedByServers is for a search, which omits a server that it does not match.
func isContradictedByServers(e consistency.Expectation, found []cloud.Server) bool {
	return slices.ContainsFunc(found, e.IsContradictedByServer)
}

func isContradictedByVolumes(e consistency.Expectation, found []cloud.Volume) bool {
	return slices.ContainsFunc(found, e.IsContradictedByVolume)
}

// VisibilityWait waits for changes that the cloud has not rejected, and that no read has shown yet.
type VisibilityWait struct {
	Cloud   string                    `json:"cloud"`
	Changes []consistency.Expectation `json:"changes"`
	// Timeout is what remains of their consistency window.
	Timeout time.Duration `json:"timeout"`
}

// AwaitVisible returns the changes that reads have shown. Any other has not been applied, since its window has ended.
func (a *Activities) AwaitVisible(ctx context.Context, in VisibilityWait) (visible []consistency.Expectation, err error) {
	p, err := a.getPoller(ctx, in.Cloud)
	if err != nil {
		return nil, err
	}
	pending, start := slices.Clone(in.Changes), time.Now()
	err = a.waitUntil(ctx, in.Timeout+a.Timing.Retry, func() (pollResult, error) {
		isLastRead := time.Since(start) >= in.Timeout
		for _, change := range slices.Clone(pending) {
			if isVisible, err := a.isVisible(ctx, p, in.Cloud, change); err != nil {
				return pollResult{}, err
			} else if isVisible {
				visible, pending = append(visible, change), slices.DeleteFunc(pending, func(e consistency.Expectation) bool { return e.Key == change.Key })
			}
		}
		if len(pending) == 0 || isLastRead {
			return pollResult{status: finished}, nil
		}
		return newPollResult(inProgress, "server %s does not show a change yet", pending[0].Server), nil
	})
	return visible, err
}

func (a *Activities) isVisible(ctx context.Context, p *poller, cloudName string, change consistency.Expectation) (bool, error) {
	if change.Property == consistency.Launch {
		found, err := a.FindLaunchedServers(ctx, LaunchQuery{Cloud: cloudName, Token: change.Name})
		return !change.IsContradictedBySearch(change.Name, found), err
	}
	server, err := p.servers.GetOne(ctx, change.Server)
	server.ID = change.Server
	// A deleted server will show nothing more, but one that is missing may only be too new.
	mayBeTooNew := server.State == "" && server.FailureReason == "" && (change.Property == consistency.Existence || change.IsInitial)
	return !change.IsContradictedByServer(server) || server.IsDeleted() && !mayBeTooNew, err
}
