package activities

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// getServer returns a server with no state if there is none. It discards reads that it knows to be stale.
func getServer(ctx context.Context, driver cloud.Driver, id string) (cloud.Server, error) {
	read := func() (cloud.Server, error) { return getServerUnfiltered(ctx, driver, id) }
	return readFresh(ctx, read, consistency.Expectation.IsContradictedByServer)
}

// getExistingVolumes omits a volume that does not exist. It discards reads that it knows to be stale.
func getExistingVolumes(ctx context.Context, driver cloud.Driver, ids []string) ([]cloud.Volume, error) {
	return readFresh(ctx, func() ([]cloud.Volume, error) { return driver.GetVolumes(ctx, ids) }, isContradictedByVolumes)
}

func getServerUnfiltered(ctx context.Context, driver cloud.Driver, id string) (cloud.Server, error) {
	servers, err := driver.GetServers(ctx, []string{id})
	if len(servers) == 0 {
		return cloud.Server{ID: id}, err
	}
	return servers[0], err
}

// newServerStateError is the error for a change to a server in the wrong state. It is retryable if that state may pass.
func newServerStateError(server cloud.Server) error {
	switch {
	case server.State == "":
		return fault.Errorf(fault.ServerLost, "server %s no longer exists", server.ID)
	case server.State.InTransition():
		return fault.Errorf(fault.Busy, "server %s is %s", server.ID, server.Detail)
	}
	return fault.Errorf(fault.Conflict, "server %s is %s", server.ID, server.Detail)
}

// attachmentEnds is both ends of an attachment.
type attachmentEnds struct {
	server cloud.Server
	volume cloud.Volume
}

func (p attachmentEnds) attachment() cloud.Attachment { return plan.GetAttachment(p.server, p.volume) }

func getAttachmentEnds(ctx context.Context, driver cloud.Driver, a cloud.Attachment) (attachmentEnds, error) {
	p := attachmentEnds{volume: cloud.Volume{ID: a.Volume}}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		p.server, err = getServer(ctx, driver, a.Server)
		return err
	})
	group.Go(func() error {
		volumes, err := getExistingVolumes(ctx, driver, []string{a.Volume})
		if len(volumes) > 0 {
			p.volume = volumes[0]
		}
		return err
	})
	err := group.Wait()
	return p, err
}
