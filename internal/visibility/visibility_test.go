package visibility_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/berth/berth/internal/visibility"
)

type fakeCounter struct {
	client.Client
	err error
}

func (f fakeCounter) CountWorkflow(context.Context, *workflowservice.CountWorkflowExecutionsRequest) (*workflowservice.CountWorkflowExecutionsResponse, error) {
	return &workflowservice.CountWorkflowExecutionsResponse{}, f.err
}

func TestATransientErrorKeepsTheCachedValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cache visibility.Cache
		assert.True(t, cache.HasState(t.Context(), fakeCounter{}))
		time.Sleep(time.Hour)
		assert.True(t, cache.HasState(t.Context(), fakeCounter{err: serviceerror.NewUnavailable("overloaded")}))
		assert.False(t, cache.HasState(t.Context(), fakeCounter{err: serviceerror.NewInvalidArgument("unknown attribute")}))
	})
}
