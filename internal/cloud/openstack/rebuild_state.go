package openstack

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/cloud"
)

// rebuildTag is the value of cloud.ReimagedTag, and must fit in maxMetadataLength. Nova stores it when it accepts a rebuild, so it
// proves that a request whose response was lost has arrived. Only a new launch time proves that the disk has changed.
type rebuildTag struct {
	Token string          `json:"token"`
	From  cloud.RootState `json:"from"`
	To    cloud.RootState `json:"to"`
	Image string          `json:"image"`
	// The remaining fields describe the server before the rebuild.
	EarlierImage string `json:"was"`
	LaunchedAt   string `json:"at"`
	Stopped      bool   `json:"off,omitempty"`
}

func (m rebuildTag) String() string {
	text, _ := json.Marshal(m) // This cannot fail for strings and booleans.
	return string(text)
}

func (s novaServer) lastRebuild() (tag rebuildTag, isTagged bool) {
	err := json.Unmarshal([]byte(s.Metadata[cloud.ReimagedTag]), &tag)
	return tag, err == nil
}

// actualImage returns the image that the root disk was created from. After a rebuild that
// has failed early, Nova wrongly reports that rebuild's image.
func (s novaServer) actualImage() string {
	if tag, isTagged := s.lastRebuild(); isTagged && tag.LaunchedAt == s.LaunchedAt {
		return tag.EarlierImage
	}
	for _, suffix := range []string{s.LaunchedAt, s.Image.ID} {
		if image, isRecorded := strings.CutSuffix(s.Metadata[cloud.ImageTag], "@"+suffix); isRecorded {
			return image
		}
	}
	return s.Image.ID
}

// recordActualImage stores actualImage in ImageTag if Nova reports another image, so that the correction survives the removal of
// ReimagedTag. Otherwise a repeated replace would conclude that the server already has the new image.
func (d *Driver) recordActualImage(ctx context.Context, serverID string) error {
	s, err := d.getNovaServer(ctx, serverID)
	if err != nil || s.actualImage() == s.Image.ID {
		return err
	}
	return d.SetTags(ctx, serverID, cloud.Tags{cloud.ImageTag: s.actualImage() + "@" + s.LaunchedAt})
}

// isLaunchedThisSecond reports whether a rebuild now could leave the launch time unchanged, because Nova stores it in whole seconds.
func (s novaServer) isLaunchedThisSecond() bool {
	launched, err := time.Parse(novaTimeLayout, s.LaunchedAt)
	return err == nil && time.Since(launched).Abs() < time.Second
}

// isRejectedByScheduler reports whether the scheduler has rejected the rebuild, which puts the server in ERROR with its disk
// unchanged. The fault is visible only in that state. After a reboot, the evidence is that Nova has restored the earlier image ID.
func (s novaServer) isRejectedByScheduler(tag rebuildTag) bool {
	return strings.Contains(s.Fault.Message, "No valid host") || s.Image.ID != tag.Image
}

// GetRootState implements cloud.Reimager.
func (d *Driver) GetRootState(ctx context.Context, spec cloud.RootSpec) (cloud.RootState, error) {
	s, err := d.getNovaServer(ctx, spec.Server)
	switch {
	case err != nil:
		return "", err
	case s.state() == cloud.Failed:
		return cloud.RootBroken, nil
	case s.Status == "REBUILD" || s.state().InTransition():
		return cloud.RootChanging, nil
	}
	if isPending, err := d.isPowerOffPending(ctx, s, spec.Token); isPending || err != nil {
		return cloud.RootChanging, err
	}
	return d.getRootDiskState(ctx, s, spec.Token)
}

// isPowerOffPending reports whether a rebuild of a stopped server is about to power it off again.
// The rebuild boots the server, so it is briefly ACTIVE with no task.
func (d *Driver) isPowerOffPending(ctx context.Context, s novaServer, token string) (bool, error) {
	if tag, _ := s.lastRebuild(); tag.Token != token || !tag.Stopped || s.state() != cloud.Running {
		return false, nil
	}
	// If someone has started the server, it is meant to run. That start may also precede the rebuild, if it came just after berth's read.
	actions, err := d.listActions(ctx, s.ID)
	index := slices.IndexFunc(actions, func(a novaAction) bool {
		return a.Message == "" && slices.Contains([]string{actionStart, actionReboot, actionStop}, a.Name)
	})
	return index < 0 || actions[index].Name == actionStop, err
}

// getRootDiskState returns which root disk a server has, even if the server is in ERROR. No rebuild may be in progress.
func (d *Driver) getRootDiskState(ctx context.Context, s novaServer, token string) (cloud.RootState, error) {
	tag, isTagged := s.lastRebuild()
	switch {
	case !isTagged || tag.Token != token:
		return cloud.RootOld, nil
	case s.LaunchedAt != tag.LaunchedAt:
		return tag.To, nil
	case s.isRejectedByScheduler(tag):
		return tag.From, nil
	case s.state() == cloud.Failed:
		return cloud.RootBroken, nil
	}
	// A rebuild that fails on the host has already erased the disk. A reboot clears the ERROR state, but does not restore the disk.
	actions, err := d.listActions(ctx, s.ID)
	index := slices.IndexFunc(actions, func(a novaAction) bool { return a.Name == actionReboot || a.Name == actionRebuild })
	if index >= 0 && actions[index].Name == actionReboot {
		return cloud.RootBroken, err
	}
	return tag.From, err
}
