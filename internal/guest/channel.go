package guest

import (
	"context"
	"time"
)

// Channel runs scripts in the guests of one cloud. It is safe for concurrent use,
// and does not cache what a stop and start may change, such as an address.
//
// Every error is a *fault.Error: NoChannel for a guest that has none, Denied for a refused
// login or an unverified host, Busy or Throttled when the script surely did not start,
// and Unavailable when it may have.
type Channel interface {
	// CheckPresent asks only the cloud whether the server has this channel at all.
	CheckPresent(ctx context.Context, serverID string) error
	// CheckReady succeeds once a script could be run.
	CheckReady(ctx context.Context, serverID string) error
	// Run runs a POSIX shell script as root, once, and returns its standard
	// output. A script that exits other than 0 or outlasts timeout is an error.
	Run(ctx context.Context, serverID, script string, timeout time.Duration) (stdout string, err error)
}

// None is the channel of a cloud that has none configured.
type None struct{}

// CheckPresent implements Channel.
func (None) CheckPresent(context.Context, string) error {
	return NewNoChannelError("none is configured for this cloud")
}

// CheckReady implements Channel.
func (n None) CheckReady(ctx context.Context, serverID string) error {
	return n.CheckPresent(ctx, serverID)
}

// Run implements Channel.
func (n None) Run(ctx context.Context, serverID, _ string, _ time.Duration) (string, error) {
	return "", n.CheckPresent(ctx, serverID)
}
