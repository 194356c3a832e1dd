package plan

import (
	"fmt"
	"strings"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

// ForDetach plans a detach.
func ForDetach(request *api.DetachRequest, o *Observation, _ Origin) (Plan, error) {
	if err := checkVolumeChange(*o); err != nil {
		return Plan{}, err
	}
	if request.GetForce() && !o.Capabilities.Contains(cloud.CanForceDetach) {
		return Plan{}, fault.Errorf(fault.Invalid, "cloud %s does not support %s; leave force out", request.GetCloud(), cloud.CanForceDetach)
	}
	b := builder{keepsSource: true}
	d, err := b.prepareDetach(request, *o, request.GetAssumeUnmounted(), ", or unmount them yourself and set assume_unmounted")
	if err != nil {
		return Plan{}, err
	} else if d.query != nil {
		return b.buildDraft(d.query), nil
	}
	detach := newDetachAction(d.attachments, d.release)
	detach.Force, detach.ReleasesServerLock = request.GetForce(), o.Properties.MaxConcurrentChanges > 1 && !d.outage.offline
	if request.GetAssumeUnmounted() && d.release == nil {
		detach.Condition = AssumeUnmounted
	}

	b.addRelease(o.Server.ID, d.attachments, d.release)
	b.beginOutage(d.outage)
	b.addDetach(*o, detach)
	b.markCommitPoint()
	b.addForgetMounts(*o)
	b.addStep(d.outage.newRestartStep(RestartServer{ReleasesVolumeLocks: true}))

	for _, v := range o.Volumes {
		// The volume is not on this server, as requested, but the caller may have named the wrong server.
		if GetAttachmentState(o.Server, v) == "" && len(v.Attachments) > 0 && !v.Shared {
			b.addWarnings(cloud.Finding{Code: volumeOnOtherServer, Resource: v.ID, Related: v.Attachments[0].Server})
		}
	}
	b.plan.Result.Server = o.Server.ID
	b.reportVolumes(o.listAttachments(), getMounts(d.release))
	return b.buildPlan(*o)
}

// detachPhase is the part of a detach or a move that takes volumes off a server.
type detachPhase struct {
	// attachments are those that still exist.
	attachments []cloud.Attachment
	outage      outage
	// release is nil unless the guest releases the volumes.
	release *guest.Request
	// query, if set, needs the guest's response before release can be decided.
	query *GuestQuery
}

type detachRequest interface {
	stopConsent
	serviceRequest
}

// prepareDetach decides how the volumes become safe to detach. In order of preference, that is a release by the guest,
// assumeUnmounted, or a stop. stopAlternative is appended to the error for a request that does not allow the stop.
func (b *builder) prepareDetach(request detachRequest, o Observation, assumeUnmounted bool, stopAlternative string) (d detachPhase, err error) {
	d = detachPhase{attachments: o.listExistingAttachments(), outage: b.newOutage(request, o)}
	if len(d.attachments) == 0 {
		return d, nil
	}
	attached := cloud.FilterSlice(o.Volumes, func(v cloud.Volume) bool { return GetAttachmentState(o.Server, v) != "" })
	switch offlineVolume := findOfflineVolume(attached); {
	case offlineVolume != "" || o.Server.State == cloud.Stopped:
		d.outage, err = b.requireStop(request, o, "volume "+offlineVolume+" can be detached only from a stopped server", "")
	case o.NoChannel != "" && !assumeUnmounted:
		d.outage, err = b.requireStop(request, o, fmt.Sprintf("its guest may have the volumes mounted (%s)", o.NoChannel), stopAlternative)
	}
	// A detach that has a channel does not share another operation's stop, because only a running guest can remove its fstab lines.
	b.plan.SharesStop = b.plan.SharesStop && o.NoChannel != ""

	switch release := newGuestRequest(request); {
	case o.Server.State == cloud.Stopped:
		b.addWarnings(cloud.Finding{Code: fstabKeptStopped, Resource: o.Server.ID})
	case o.NoChannel != "" && len(release.Services) > 0:
		return d, newGuestRequiredError(o)
	case o.NoChannel != "":
		b.addWarnings(newNoChannelFinding(fstabKeptNoChannel, o))
	case o.Guest == nil:
		d.query = &GuestQuery{Server: o.Server.ID, Attachments: o.listGuestAttachments(), Request: release}
	case assumeUnmounted && len(o.Guest.Layout.ListActiveUses()) > 0:
		return d, fault.Errorf(fault.GuestBusy, "assume_unmounted is set, yet server %s uses the volumes for %s; leave it out to have them released",
			o.Server.ID, strings.Join(o.Guest.Layout.ListActiveUses(), ", "))
	default:
		release.Layout, release.Facts = o.Guest.Layout, o.Guest.Facts
		d.release = &release
	}
	return d, err
}
