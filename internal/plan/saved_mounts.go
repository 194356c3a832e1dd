package plan

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

// SavedMounts is how a server's guest uses its volumes. It stays in the server's tags, for the time when the guest is dead or stopped.
type SavedMounts struct {
	// Volumes are those whose use is known. One that neither Layout nor Mounts has is not in use.
	Volumes []string     `json:"volumes,omitempty"`
	Layout  guest.Layout `json:"layout,omitzero"`
	// Mounts are for the volumes that a request has mounted by a path, and that no inspection has described since.
	Mounts []guest.NewMount `json:"mounts,omitempty"`
}

// SelectVolumes returns the part of the record that describes the volumes. It drops what holds only for one moment or one request,
// such as the state of services and the permission to format.
func (s SavedMounts) SelectVolumes(volumeIDs []string) SavedMounts {
	return s.filterVolumes(func(volumeID string) bool { return slices.Contains(volumeIDs, volumeID) })
}

func (s SavedMounts) filterVolumes(isKept func(volumeID string) bool) SavedMounts {
	filtered := SavedMounts{Layout: s.Layout.SelectPersistent(isKept)}
	filtered.Volumes = slices.Compact(slices.Sorted(slices.Values(cloud.FilterSlice(s.Volumes, isKept))))
	for _, m := range s.Mounts {
		if isKept(m.Volume) {
			filtered.Mounts = append(filtered.Mounts, guest.NewMount{Volume: m.Volume, Path: m.Path, ReadOnly: m.ReadOnly})
		}
	}
	return filtered
}

// Merge returns the record without removedVolumeIDs, and with the description that update has for each of its Volumes.
func (s SavedMounts) Merge(update SavedMounts, removedVolumeIDs []string) SavedMounts {
	update = update.SelectVolumes(update.Volumes)
	kept := s.filterVolumes(func(volumeID string) bool {
		return !slices.Contains(removedVolumeIDs, volumeID) && !slices.Contains(update.Volumes, volumeID)
	})
	merged := SavedMounts{Volumes: slices.Concat(kept.Volumes, update.Volumes), Layout: kept.Layout.Concat(update.Layout), Mounts: slices.Concat(kept.Mounts, update.Mounts)}
	// The order is canonical, so that equal records have equal tags.
	slices.Sort(merged.Volumes)
	slices.SortFunc(merged.Mounts, func(a, b guest.NewMount) int { return cmp.Compare(a.Volume, b.Volume) })
	return merged
}

// selectListed returns those of the volumes whose use the record knows.
func (s SavedMounts) selectListed(volumeIDs []string) []string {
	return cloud.FilterSlice(volumeIDs, func(volumeID string) bool { return slices.Contains(s.Volumes, volumeID) })
}

// IsCurrent reports whether the record would set the volume up as the inspected layout has it.
func (s SavedMounts) IsCurrent(volumeID string, inspected guest.Layout) bool {
	saved, actual := s.SelectVolumes([]string{volumeID}), inspected.SelectPersistent(func(id string) bool { return id == volumeID })
	if len(saved.Mounts) > 0 {
		return actual.IsPlainMount(saved.Mounts[0])
	}
	return len(saved.Volumes) > 0 && saved.Layout.IsEquivalentTo(actual)
}

// ListMounts returns every filesystem that the record mounts.
func (s SavedMounts) ListMounts() []guest.NewMount { return slices.Concat(s.Layout.Mounts(), s.Mounts) }

// Override returns the record with each volume of mounts known, and mounted at its Path. A volume with no Path keeps its saved mounts, if it has any.
func (s SavedMounts) Override(mounts []guest.NewMount) (_ SavedMounts, err error) {
	for _, requested := range mounts {
		s.Volumes = slices.Compact(slices.Sorted(slices.Values(append(slices.Clone(s.Volumes), requested.Volume))))
		switch {
		case requested.Path == "":
		case s.Layout.HasEntry(requested.Volume):
			if s.Layout, err = s.Layout.Retarget(requested); err != nil {
				return SavedMounts{}, err
			}
		default:
			s.Mounts = append(cloud.FilterSlice(s.Mounts, func(m guest.NewMount) bool { return m.Volume != requested.Volume }), requested)
		}
	}
	for _, requested := range mounts {
		for _, other := range s.ListMounts() {
			if other.Path == requested.Path && other.Volume != requested.Volume {
				return SavedMounts{}, fault.Errorf(fault.Invalid, "volumes %s and %s would both be mounted at %s; give one of them another mount",
					requested.Volume, other.Volume, other.Path)
			}
		}
	}
	return s, nil
}
