package openstacksim

import (
	"cmp"
	"net/http"
	"time"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// RebuildFailure is a way for an accepted rebuild to fail before it touches the disk. For a later failure, inject sim.Revert.
type RebuildFailure string

const (
	// ImageUnreadable leaves the server in its previous status, with the new image and metadata reported.
	ImageUnreadable RebuildFailure = "image unreadable"
	// NoValidHost leaves the server in the status ERROR, with the previous image and the new metadata reported.
	NoValidHost RebuildFailure = "no valid host"
)

const noValidHostFault = "No valid host was found. There are not enough hosts available."

// rebuildRecord is what a server's last rebuild has left in Nova's database.
type rebuildRecord struct {
	// image is reported as soon as the rebuild is accepted, even if the disk is never rewritten.
	image   string
	failure RebuildFailure
	// spawns is set if the rebuild updates launched_at, which it does unless a sim.Revert fault makes it fail.
	spawns bool
}

func (a *API) rebuildServer(r request, s instance) (*router.Response, error) {
	var body struct {
		Rebuild struct {
			Image    string `json:"imageRef"`
			Metadata map[string]string
		}
	}
	if !r.decodeBody(&body) {
		return nil, r.newMalformedError()
	}
	requested := body.Rebuild
	if err := a.checkRebuild(s, requested.Image); err != nil {
		return nil, err
	}
	if err := a.checkMetadata(requested.Metadata); err != nil {
		return nil, err
	}
	failure := s.settings.RebuildFailure
	if failure != "" {
		a.recordAction(s.ID, "rebuild", time.Now())
	} else if a.runAction(s, "rebuild", func() error { return a.Cloud.ReimageServer(sim.ReimageRequest{Server: s.ID, Image: requested.Image}) }) != nil {
		return nil, s.newStateError("rebuild")
	}
	s.recordRebuild(requested.Image, failure)
	return accepted, a.updateServer(s, func(s *sim.Server) {
		if s.Tags = requested.Metadata; failure == NoValidHost {
			s.State = sim.Failed
		}
	})
}

func (i instance) recordRebuild(image string, failure RebuildFailure) {
	if failure == NoValidHost {
		image = i.getReportedImage()
	}
	i.settings.LaunchedAt = i.getLaunchTime()
	i.settings.rebuilt = rebuildRecord{image: image, failure: failure, spawns: failure == ""}
}

func (i instance) getReportedImage() string { return cmp.Or(i.settings.rebuilt.image, i.Image) }

func (a *API) checkRebuild(s instance, image string) error {
	if _, ok := sim.FindFirst(a.renderImages(a.Cloud.ConsistentView()), func(i imageJSON) bool { return i.ID == image && i.Status == "active" }); !ok {
		return newError(http.StatusBadRequest, "Cannot find image for rebuild")
	}
	if !s.LocalRoot {
		return newError(http.StatusBadRequest, "Unable to rebuild with a different image for a volume-backed server.")
	}
	if err := s.checkState("rebuild"); err != nil {
		return err
	}
	view := a.Cloud.ConsistentView()
	for _, at := range s.Attachments {
		v, _ := view.GetVolume(at.Volume)
		if status := a.getVolumeStatus(view, v); status != "in-use" {
			return newError(http.StatusBadRequest, "Invalid volume: volume '%s' status must be 'in-use'. Currently in '%s' status", v.ID, status)
		}
	}
	return nil
}

func (i instance) getLaunchTime() time.Time {
	launched := cmp.Or(i.settings.LaunchedAt, time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC))
	if i.settings.rebuilt.spawns && i.State != sim.Reimaging && i.State != sim.Failed {
		return launched.Add(time.Minute)
	}
	return launched
}

// HardReboot moves a server from the status ERROR to ACTIVE, without changing its disk.
func (a *API) HardReboot(serverID string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	settings := a.getSettings(serverID)
	a.recordAction(serverID, "reboot", time.Time{})
	err := a.Cloud.UpdateServer(serverID, func(s *sim.Server) {
		settings.rebuilt.spawns = settings.rebuilt.spawns && s.State != sim.Failed
		s.State = sim.Running
	})
	return cmp.Or(err, a.Cloud.RebootServerExternally(serverID))
}
