package guest

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// SelectPersistent returns a copy of the layout with only the volumes for which isKept holds, and without what changes with no change of their setup:
// the state of services, the binds that a service may have made, and the signatures of a volume that is not in use.
func (l Layout) SelectPersistent(isKept func(volumeID string) bool) Layout {
	selected := Layout{
		Stacked:   filterOrNil(l.Stacked, isKept),
		Mappings:  filterOrNil(l.Mappings, func(m Mapping) bool { return isKept(m.Volume) }),
		Entries:   filterOrNil(l.Entries, func(e Entry) bool { return isKept(e.Volume) && !e.isUnconfiguredBind() }),
		UnitFiles: filterOrNil(l.UnitFiles, func(f UnitFile) bool { return isKept(f.Volume) }),
	}
	signatures := maps.Clone(l.Signatures)
	maps.DeleteFunc(signatures, func(volumeID string, _ []string) bool {
		return !selected.HasEntry(volumeID) && !slices.Contains(selected.Stacked, volumeID)
	})
	if len(signatures) > 0 {
		selected.Signatures = signatures
	}
	return selected
}

// filterOrNil returns nil in place of an empty slice, so that JSON omits an empty Layout.
func filterOrNil[T any](items []T, isKept func(T) bool) []T {
	return append([]T(nil), cloud.FilterSlice(items, isKept)...)
}

// Concat returns a layout with the storage of both layouts, which must describe different volumes. Its order does not depend on which of the two has a volume.
func (l Layout) Concat(other Layout) Layout {
	joined := Layout{
		Stacked:   concatByVolume(l.Stacked, other.Stacked, func(volumeID string) string { return volumeID }),
		Mappings:  concatByVolume(l.Mappings, other.Mappings, func(m Mapping) string { return m.Volume }),
		Entries:   orderEntries(concatByVolume(l.Entries, other.Entries, func(e Entry) string { return e.Volume })),
		UnitFiles: concatByVolume(l.UnitFiles, other.UnitFiles, func(f UnitFile) string { return f.Volume }),
	}
	if len(l.Signatures)+len(other.Signatures) > 0 {
		joined.Signatures = maps.Collect(maps.All(l.Signatures))
		maps.Copy(joined.Signatures, other.Signatures)
	}
	return joined
}

func concatByVolume[T any](first, second []T, getVolumeID func(T) string) []T {
	return slices.SortedStableFunc(slices.Values(slices.Concat(first, second)), func(a, b T) int { return cmp.Compare(getVolumeID(a), getVolumeID(b)) })
}

// orderEntries returns the entries in their order, except that each comes after those whose mount it needs.
func orderEntries(entries []Entry) (ordered []Entry) {
	for pending := slices.Clone(entries); len(pending) > 0; {
		// Entries that need each other keep their order.
		index := max(0, slices.IndexFunc(pending, func(e Entry) bool { return !slices.ContainsFunc(pending, e.needsMount) }))
		ordered = append(ordered, pending[index])
		pending = slices.Delete(pending, index, index+1)
	}
	return ordered
}

// needsMount reports whether the entry's mount point or source is inside another entry's mount, or whether it is a recursive bind that copies that mount.
func (e Entry) needsMount(other Entry) bool {
	isCopied := e.getOptions().HasAny("rbind") && isBeneath(other.Target, e.Source)
	return other.isActiveMount() && other.Target != e.Target && (isBeneath(e.Target, other.Target) || isBeneath(e.Source, other.Target) || isCopied)
}

// IsEquivalentTo reports whether two layouts set up the same. It ignores what a Mount adapts to each guest: the text of a line, and nofail.
func (l Layout) IsEquivalentTo(other Layout) bool {
	return reflect.DeepEqual(l.normalize(), other.normalize())
}

func (l Layout) normalize() Layout {
	l = l.Concat(Layout{})
	for index := range l.Entries {
		e := &l.Entries[index]
		e.Options, e.Line, e.Pass = string(Options(e.Options).removeImplied()), "", ""
	}
	slices.SortStableFunc(l.Entries, func(a, b Entry) int { return cmp.Compare(a.Target+a.Source, b.Target+b.Source) })
	for index, m := range l.Mappings {
		l.Mappings[index].Options = string(Options(m.Options).removeImplied())
	}
	return l
}

// removeImplied drops the options that every mount by berth has.
func (o Options) removeImplied() Options { return o.removeOptions("defaults", "nofail") }

// IsPlainMount reports whether the layout of one volume has nothing but what a Mount of requested sets up on any guest.
func (l Layout) IsPlainMount(requested NewMount) bool {
	if len(l.Entries) != 1 || len(l.Mappings)+len(l.UnitFiles) > 0 || len(l.Signatures[requested.Volume]) > 1 {
		return false
	}
	entry := l.Entries[0]
	options := entry.getOptions().removeImplied()
	if requested.ReadOnly {
		options = options.removeOptions("ro", replayOptions[entry.Type])
	}
	return entry.isActiveMount() && entry.getTarget() == requested.Path && options == ""
}

// HasEntry reports whether the volume is mounted or used as swap, or is configured to be.
func (l Layout) HasEntry(volumeID string) bool {
	return slices.ContainsFunc(l.Entries, func(e Entry) bool { return e.Volume == volumeID })
}

// Retarget returns a copy of the layout in which a volume that has an entry is mounted at requested.Path.
// Unless an entry is for that path already, the volume must have one filesystem and no other use.
func (l Layout) Retarget(requested NewMount) (Layout, error) {
	isOwn := func(e Entry) bool { return e.Volume == requested.Volume }
	l.Entries = slices.Clone(l.Entries)
	index := slices.IndexFunc(l.Entries, func(e Entry) bool { return isOwn(e) && !e.isSwap() && e.getTarget() == requested.Path })
	if index >= 0 {
		l.Entries[index].IsInactive = false
		return l, nil
	}
	uses := cloud.FilterSlice(l.Entries, isOwn)
	if active := cloud.FilterSlice(uses, func(e Entry) bool { return !e.IsInactive }); len(active) > 0 {
		uses = active
	}
	if len(uses) != 1 || uses[0].isSwap() || uses[0].getUUID() == "" {
		return Layout{}, fault.Errorf(fault.Invalid, "volume %s is used for %s, so mount cannot say what belongs at %s; leave mount out to keep the volume's paths",
			requested.Volume, strings.Join(cloud.MapSlice(uses, Entry.getName), ", "), requested.Path)
	}
	l.Entries = orderEntries(append(slices.DeleteFunc(l.Entries, isOwn), uses[0].withTarget(EscapePath(requested.Path))))
	l.UnitFiles = filterOrNil(l.UnitFiles, func(f UnitFile) bool { return f.Volume != requested.Volume })
	return l, nil
}

// withTarget returns an active entry with the same options at another target. The line and the unit name the old target, so it has neither.
func (e Entry) withTarget(target string) Entry {
	e.Target, e.Line, e.Unit, e.IsInactive = target, "", "", false
	return e
}
