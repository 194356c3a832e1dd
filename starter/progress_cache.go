package starter

import (
	"context"
	"sync"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/api"
)

// progressCacheTTL bounds the cache's memory, and how long Get can show progress after the last worker has stopped.
const progressCacheTTL = time.Second

// progressCache coalesces the queries of Get. Progress is a function of the history,
// so a response is valid for every caller that has seen the same history length.
type progressCache struct {
	mutex   sync.Mutex
	queries map[historyPosition]*sharedQuery
}

type historyPosition struct {
	runID         string
	historyLength int64
}

// sharedQuery has its progress or its error once done is closed.
type sharedQuery struct {
	done     chan struct{}
	progress *api.Progress
	err      error
}

// getProgress returns a progress that is at least as recent as info.
func (c *progressCache) getProgress(ctx context.Context, operation *Operation, info *workflowpb.WorkflowExecutionInfo) (*api.Progress, error) {
	query := c.joinQuery(ctx, operation, historyPosition{info.GetExecution().GetRunId(), info.GetHistoryLength()})
	select {
	case <-query.done:
		return proto.CloneOf(query.progress), query.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// joinQuery returns the query for position, and starts it if there is none.
func (c *progressCache) joinQuery(ctx context.Context, operation *Operation, position historyPosition) *sharedQuery {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if query := c.queries[position]; query != nil {
		return query
	}
	if c.queries == nil {
		c.queries = map[historyPosition]*sharedQuery{}
	}
	query := &sharedQuery{done: make(chan struct{})}
	c.queries[position] = query
	go func() {
		defer close(query.done)
		// The cancellation of the first caller must not fail the others.
		if query.progress, query.err = operation.queryProgress(context.WithoutCancel(ctx)); query.err != nil {
			c.removeQuery(position)
			return
		}
		time.AfterFunc(progressCacheTTL, func() { c.removeQuery(position) })
	}()
	return query
}

func (c *progressCache) removeQuery(position historyPosition) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	delete(c.queries, position)
}
