package plan

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

// prepareMounts decides what the target mounts, or returns the query whose response it needs first.
func (m *mover) prepareMounts() (*GuestQuery, error) {
	desired, err := m.buildDesiredMounts()
	if err != nil {
		return nil, err
	}
	target, services := m.o.Target.Observation, m.request.GetServices()
	if target.Server.State == cloud.Stopped {
		target.NoChannel = "there is no channel to the guest while it is stopped"
	}
	hasVolumesToMove := len(m.detach.attachments)+len(m.attach.placements) > 0
	var before guest.Response
	switch {
	case len(desired.Layout.ListActiveUses())+len(desired.Mounts) == 0 && len(services) > 0 && hasVolumesToMove:
		return nil, fault.Errorf(fault.Conflict, "berth sees no mount of the volumes on server %s, so the services would start without them on %s; leave services out, or set mount",
			m.o.Server.ID, target.Server.ID)
	case len(desired.Layout.ListUses())+len(desired.Mounts) == 0:
		return nil, nil
	case target.NoChannel != "" && len(services)+len(m.requestedMounts) > 0:
		return nil, newGuestRequiredError(target)
	case target.NoChannel != "":
		m.addWarnings(newNoChannelFinding(mountsLostOnTarget, target))
		return nil, nil
	case m.hadRecord:
		// The earlier move has inspected the target, and may have mounted the volumes there.
	case target.Guest == nil:
		return &GuestQuery{
			Server: target.Server.ID, Attachments: selectMounted(target.listGuestAttachments(), m.requestedMounts),
			Request: guest.Request{Mounts: desired.ListMounts(), Services: services, KeyFiles: desired.Layout.KeyFiles()},
		}, nil
	default:
		before = *target.Guest
	}
	if m.resultMounts = desired.ListMounts(); !m.hadRecord && !hasVolumesToMove && len(before.Due) == 0 {
		return nil, nil
	}
	mount := newGuestRequest(m.request)
	mount.Layout, mount.Mounts, mount.Facts = desired.Layout, desired.Mounts, before.Facts
	mount.Shared, mount.IsResumed = listSharedVolumes(NewTargetRequest(m.request, m.o), target), m.hadRecord
	m.attach.mount = &MountVolumes{Attachments: m.attach.listAttachments(), Request: mount}
	// For a volume that an earlier move has mounted, the target's inspection has the options that the request lacks.
	mountedBefore := cloud.FilterSlice(desired.Mounts, func(requested guest.NewMount) bool { return before.Layout.GetMountPoint(requested.Volume) != "" })
	m.attach.saved = desired.Merge(describeNewMounts(mountedBefore, before.Layout), nil)
	m.attach.unmount = ReleaseVolumes{
		// A volume that the target had mounted before this move stays mounted.
		Attachments: cloud.FilterSlice(m.attach.listAttachments(), func(a cloud.Attachment) bool { return before.Layout.GetMountPoint(a.Volume) == "" }),
		Request:     newUnmountRequest(services, selectUnmounted(m.resultMounts, before.Layout), before.Layout),
	}
	m.attach.unmount.Request.IsResumed = m.hadRecord
	return nil, nil
}

// buildDesiredMounts returns the source's layout, with the requested mounts in place of its own.
func (m *mover) buildDesiredMounts() (SavedMounts, error) {
	if err := m.resolveRequestedMounts(); err != nil {
		return SavedMounts{}, err
	}
	if m.record.Guest != nil {
		return SavedMounts{Volumes: GetVolumeIDs(m.record.ListAttachments("")), Layout: *m.record.Guest}.Override(m.requestedMounts)
	}
	// The source's guest cannot be inspected, but its saved mounts may have the options.
	return ReadSavedMounts(m.o.Server).SelectVolumes(getMountedVolumeIDs(m.requestedMounts)).Override(m.requestedMounts)
}

// resolveRequestedMounts sets m.requestedMounts. A terminated move may have mounted a volume on the target, which must not get a second mount.
func (m *mover) resolveRequestedMounts() error {
	earlier := &api.MoveRequest{}
	_ = api.Unmarshal(m.record.Request, earlier) // Without a record, there is no earlier mount.
	attached := NewTargetRequest(m.request, m.o).GetVolumes()
	for index, requested := range m.request.GetVolumes() {
		v, path, earlierPath := attached[index], requested.GetMount(), ""
		if found := slices.IndexFunc(earlier.GetVolumes(), func(ref *api.VolumeRef) bool { return ref.GetId() == v.GetId() }); found >= 0 {
			earlierPath = earlier.GetVolumes()[found].GetMount()
		}
		if path = cmp.Or(path, earlierPath); path == "" {
			continue
		}
		if m.record.Guest != nil {
			earlierPath = cmp.Or(earlierPath, m.record.Guest.GetMountPoint(v.GetId()))
		}
		if _, isOnTarget := m.o.Target.Server.FindAttachment(v.GetId()); m.hadRecord && isOnTarget && earlierPath != "" && earlierPath != path {
			return fault.Errorf(fault.Conflict, "an unfinished move may have mounted volume %s at %s on server %s; leave mount out to finish that move",
				v.GetId(), earlierPath, m.o.Target.Server.ID)
		}
		m.requestedMounts = append(m.requestedMounts, guest.NewMount{Volume: v.GetId(), Path: path, ReadOnly: v.GetReadOnly()})
	}
	return nil
}

// buildRecordedRequest returns the request for the move's record. It gives each volume that has a mount by its ID, since a later request may name it differently.
func (m *mover) buildRecordedRequest() *api.MoveRequest {
	recorded, volumeIDs := proto.CloneOf(m.request), m.o.VolumeIDs()
	for _, requested := range m.requestedMounts {
		recorded.Volumes[slices.Index(volumeIDs, requested.Volume)] = &api.VolumeRef{Id: requested.Volume, Mount: requested.Path}
	}
	return recorded
}
