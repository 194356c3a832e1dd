package worker

import (
	"context"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/visibility"
)

func newSearchAttributeReader(temporal client.Client) func(context.Context) activities.SearchAttributes {
	var cache visibility.Cache
	return func(ctx context.Context) activities.SearchAttributes {
		return activities.SearchAttributes{HasResources: cache.HasResources(ctx, temporal), HasState: cache.HasState(ctx, temporal)}
	}
}

// registerStateAttribute runs before the worker polls, so that its first operations already set the attribute.
// A failure is only logged, because operations work without it, and many deployments deny workers this permission.
func registerStateAttribute(temporal client.Client, logger log.Logger) {
	const timeout = 15 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := visibility.RegisterState(ctx, temporal); err != nil {
		logger.Warn("the Web UI cannot filter by "+api.SearchState+" until an administrator registers it as a Keyword", "error", err)
	}
}
