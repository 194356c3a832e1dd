package activities

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// checkSurvivor reads the survivor afresh. Any single read may be stale, so it takes
// two consecutive reads to accept the server, and more to reject it.
func (a *Activities) checkSurvivor(ctx context.Context, driver cloud.Driver, survivor plan.Survivor) error {
	const readsToAccept = 2
	for acceptedCount, rejectedCount := 0, 0; ; {
		// Only a read that would reject the server is worth the delay of telling a stale one from someone else's change.
		server, err := readFresh(ctx, func() (cloud.Server, error) { return getServerUnfiltered(ctx, driver, survivor.Server) },
			func(e consistency.Expectation, s cloud.Server) bool {
				return findDefect(survivor, s) != "" && e.IsContradictedByServer(s)
			})
		if err != nil {
			return err
		}
		defect := findDefect(survivor, server)
		if defect == "" {
			if acceptedCount, rejectedCount = acceptedCount+1, 0; acceptedCount == readsToAccept {
				return nil
			}
			continue
		}
		if acceptedCount, rejectedCount = 0, rejectedCount+1; rejectedCount < confirmingReadCount {
			time.Sleep(a.Timing.Poll)
			continue
		}
		code := fault.NoSurvivor
		if server.State.InTransition() && !server.IsDeleted() {
			code = fault.Busy
		}
		return fault.Errorf(code, "server %s, which is to remain, %s", survivor.Server, defect)
	}
}

// findDefect returns why the server cannot be the survivor, or "" if it can.
func findDefect(s plan.Survivor, server cloud.Server) string {
	switch {
	case server.IsDeleted():
		return "no longer exists"
	case server.Tags[plan.ReplacedByTag] != "":
		return "was replaced by " + server.Tags[plan.ReplacedByTag]
	case server.State == cloud.Failed, server.State == cloud.Suspended, s.MustRun && server.State != cloud.Running:
		return "is " + server.Detail
	}
	for _, volumeID := range s.Volumes {
		if attachment, _ := server.FindAttachment(volumeID); attachment.State != cloud.Attached {
			return fmt.Sprintf("does not have volume %s", volumeID)
		}
	}
	return ""
}
