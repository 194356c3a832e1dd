package hostkeys

import (
	"context"

	"github.com/berth/berth/activities"
)

// Checker holds the workflow's activity.
type Checker struct {
	Clouds activities.Clouds
}

// CheckHostExists reports whether the cloud still has the server, in any state.
func (c *Checker) CheckHostExists(ctx context.Context, server Server) (bool, error) {
	driver, err := c.Clouds.GetDriver(ctx, server.Cloud)
	if err != nil {
		return false, err
	}
	found, err := driver.GetServers(ctx, []string{server.ID})
	// A server without a state is only the record of a launch that failed.
	return len(found) > 0 && found[0].State != "", err
}
