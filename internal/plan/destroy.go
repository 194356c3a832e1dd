package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

// DestroyObservation is what a destroy reads. Its Server has no ID if it is already deleted.
type DestroyObservation struct {
	Observation
	// VolumesToDelete are the IDs of the volumes in delete_volumes that still exist.
	VolumesToDelete []string `json:"doomed,omitempty"`
	// DeleteFindings are the driver's findings about deleting VolumesToDelete.
	DeleteFindings []cloud.Finding `json:"delete_findings,omitempty"`
}

// ForDestroy plans a destroy.
func ForDestroy(request *api.DestroyRequest, o *DestroyObservation, origin Origin) (Plan, error) {
	b := builder{omitsNotes: true}
	server, isRunning := o.Server, o.Server.State == cloud.Running
	attachments := cloud.FilterSlice(o.listExistingAttachments(), func(a cloud.Attachment) bool { return a.State != cloud.Reserved && !a.Root })
	if err := checkDestroyable(request, o, attachments); err != nil {
		return Plan{}, err
	}
	// The guest stops the services first, within stop_timeout, because a cloud cuts the power soon after a stop request.
	var release *guest.Request
	switch guestRequest := newGuestRequest(request); {
	case !isRunning || len(guestRequest.Services) == 0:
	case o.NoChannel != "":
		return Plan{}, newGuestRequiredError(o.Observation)
	case o.Guest == nil:
		return b.buildDraft(&GuestQuery{Server: server.ID, Attachments: attachments, Request: guestRequest}), nil
	default:
		guestRequest.Layout, guestRequest.Facts = o.Guest.Layout, o.Guest.Facts
		release = &guestRequest
	}

	b.allowStop(server.ID)
	b.addDestroyRecord(request, server, origin)
	b.addRelease(server.ID, attachments, release)
	b.addStep(includeIf(isRunning, newStopStep(server.ID, StopServer{})), includeIf(isRunning, newStartStep(server.ID)))
	// Some storage backends cannot delete a volume whose server was deleted with it attached.
	b.addDetach(o.Observation, newDetachAction(attachments, nil))
	// A stale read may have omitted a volume that was attached just before the operation, and that is flagged for deletion with the server.
	verify := newStep(server.ID, "check that "+server.ID+" has no other volume", VerifyDetached{Volumes: GetVolumeIDs(attachments)})
	b.addStep(includeIf(server.ID != "" && o.Properties.EventuallyConsistent, verify))
	b.markCommitPoint()
	b.addStep(includeIf(server.ID != "", newDeleteServerStep(server, nil)))
	b.addStep(includeIf(len(o.VolumesToDelete) > 0,
		newStep("", "delete "+strings.Join(o.VolumesToDelete, ", "), DeleteVolumes{Volumes: o.VolumesToDelete}, cloud.CanDeleteVolumes)))

	if root, hasRoot := server.Root(); server.ID == "" {
		b.addWarnings(cloud.Finding{Code: serverMissing, Resource: request.GetServer()})
	} else if hasRoot && !root.DeleteWithServer && !slices.Contains(o.VolumesToDelete, root.Volume) {
		b.addWarnings(cloud.Finding{Code: rootVolumeKept, Resource: root.Volume})
	} else {
		b.addWarnings(cloud.Finding{Code: rootDiskDeleted, Resource: server.ID})
	}
	b.plan.Result.Server = server.ID
	b.reportVolumes(o.listAttachments(), nil)
	return b.buildPlan(o.Observation)
}

// destroyKey is the key of the tag that holds a destroy's record.
const destroyKey = cloud.TagPrefix + "destroy"

// addDestroyRecord writes the destroy's record. If Temporal's database is restored from a backup, the missing record stops the restored run
// from deleting a server whose destroy has since been rolled back. A server in error gets no record, because it accepts no tags.
func (b *builder) addDestroyRecord(request *api.DestroyRequest, server cloud.Server, origin Origin) {
	if server.State == cloud.Running || server.State == cloud.Stopped {
		action := Record{Token: origin.Token}.addOrigin(origin, request).newWriteRecord(server.ID, destroyKey, newPrecondition(server, nil))
		action.IsOptional = true
		write, remove := newStep(server.ID, "record the destroy in the tags of "+server.ID, action), newRemoveRecordStep(server.ID, ListRecordKeys(destroyKey, action.Tags, server.Tags))
		// The destroy does not need the permission to tag, so the preflight checks must not ask for it.
		write.calls, remove.calls = nil, nil
		b.addStep(write, remove)
	}
}

func checkDestroyable(request *api.DestroyRequest, o *DestroyObservation, attachments []cloud.Attachment) error {
	for _, v := range o.Volumes {
		for _, a := range v.Attachments {
			if slices.Contains(o.VolumesToDelete, v.ID) && a.Server != o.Server.ID {
				return fault.Errorf(fault.Conflict, "volume %s is attached to server %s; detach it there first, or take it out of delete_volumes", v.ID, a.Server)
			}
		}
	}
	var usableErr, stopErr error
	switch {
	case o.Replaced != "":
		return NewSupersededError(o.Replaced, o.Server.ID)
	case o.Server.State == cloud.Running:
		stopErr = CheckStoppable(o.Observation, request.GetDiscardLocalDisks())
	case o.Server.State != cloud.Failed || len(attachments) > 0:
		// A server in error can be deleted, but nothing can be detached from it.
		usableErr = checkUsable(o.Observation)
	}
	// A loss of local disks comes last, so that a user who consents to it is not rejected again for another cause.
	return cmp.Or(CheckFindings(o.DeleteFindings), CheckNoReplace(o.Observation), CheckDeletable(o.Observation, true),
		usableErr, stopErr, CheckDeletable(o.Observation, request.GetDiscardLocalDisks()))
}
