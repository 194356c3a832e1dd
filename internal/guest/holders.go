package guest

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// redactedMarker is what the script reports in place of a password.
const redactedMarker = "BERTH-REDACTED"

// newRefusal returns an error whose message is safe to print, although it quotes the guest.
func newRefusal(code fault.Code, format string, args ...any) error {
	return fault.New(code, cloud.SanitizeText(fmt.Sprintf(format, args...)))
}

// checkReleasable refuses a release that is certain to fail, or that could not be undone.
func (u *usage) checkReleasable() error {
	checks := []func() error{u.checkDevices, u.checkEntries, u.checkBootDependencies, u.checkForeignMounts}
	// A running service may own any of these holders, so the script looks for them again once it has stopped.
	if !u.hasFact("running") {
		checks = append(checks, u.checkServiceHolders)
	}
	for _, check := range checks {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (u *usage) checkDevices() error {
	for _, d := range u.devices {
		switch {
		case !slices.Contains([]string{"disk", "part", "md", "lvm", "luks"}, d.kind):
			return newRefusal(fault.GuestUnsupported, "volume %s is held by %s, which berth cannot deactivate", d.volume, d.kind)
		case u.hasFact("pooled", d.name, "zfs"):
			return newRefusal(fault.GuestUnsupported, "volume %s is in a ZFS pool, which berth cannot deactivate; export the pool", d.volume)
		case u.hasFact("pooled", d.name, "btrfs"):
			return newRefusal(fault.GuestUnsupported, "volume %s is in a multi-device btrfs filesystem, which berth cannot release; unmount it", d.volume)
		}
	}
	for _, r := range u.listFacts("luks") {
		if name, keyFile := r[3], r[6]; u.findMountedVolume(keyFile) != "" {
			return newRefusal(fault.GuestUnsupported, "berth could not open the LUKS mapping %s again, since %s names no key file for it on another disk", name, CrypttabPath)
		}
	}
	for _, m := range u.mounts {
		switch {
		case strings.Contains(m.target, "\n"):
			return newRefusal(fault.GuestUnsupported, "the mount point %s holds a newline", EscapePath(m.target))
		case isSystemDirectory(m.target):
			return newRefusal(fault.GuestUnsupported, "a volume is mounted at %s, which the running system needs", m.target)
		}
	}
	return nil
}

// checkEntries refuses what a history or a tag could not store.
func (u *usage) checkEntries() error {
	var unitText strings.Builder
	for _, file := range u.layout.UnitFiles {
		unitText.WriteString(file.Path + file.Content + file.Destination)
	}
	for _, entry := range u.layout.Entries {
		text := entry.formatFields() + entry.Line + unitText.String()
		switch {
		case !utf8.ValidString(text):
			return newRefusal(fault.GuestUnsupported, "the mount point %s, or its configuration, is not UTF-8 text", strings.ToValidUTF8(entry.getName(), "?"))
		case strings.Contains(text, redactedMarker):
			return newSecretError(entry.getName())
		case entry.Source == "UUID=":
			return newRefusal(fault.GuestUnsupported, "the swap area on volume %s has no UUID, so berth could not enable it again; turn it off", entry.Volume)
		}
	}
	for _, m := range u.mappingLines {
		if m.match.device.volume != "" && strings.Contains(m.text, redactedMarker) {
			return newSecretError(m.name)
		}
	}
	return nil
}

func newSecretError(name string) error {
	return newRefusal(fault.GuestUnsupported, "the configuration of %s has a password, which berth does not store; move it to a file", name)
}

// checkBootDependencies refuses to leave behind a line for another disk that would then stop the boot.
func (u *usage) checkBootDependencies() error {
	for _, d := range u.definitions {
		for _, requirement := range d.Options.getValues("x-systemd.requires") {
			if d.volume == "" && d.Options.isRequiredAtBoot() && u.providesRequirement(requirement) {
				return newRefusal(fault.Conflict, "%s requires %s, so the server would not boot without the volumes; add nofail to it", d.describe(), requirement)
			}
		}
	}
	for _, m := range u.mappingLines {
		if !u.isMappingOwned(m) && m.options.isRequiredAtBoot() && u.findMountedVolume(m.keyFile) != "" {
			return newRefusal(fault.Conflict, "the key file %s of the LUKS mapping %s is on the volumes, so the server would not boot without them; "+
				"move the key, or add nofail in %s", m.keyFile, m.name, CrypttabPath)
		}
	}
	return nil
}

// providesRequirement reports whether a value of x-systemd.requires names one of the devices, or a mount of one.
func (u *usage) providesRequirement(requirement string) bool {
	return slices.ContainsFunc(u.devices, func(d device) bool {
		return d.path == requirement || d.uuid != "" && normalizeTag(requirement) == "UUID="+d.uuid
	}) || slices.ContainsFunc(u.layout.Entries, func(e Entry) bool {
		return requirement == formatMountUnitName(e.getTarget()) || path.Clean(requirement) == e.getTarget()
	})
}

// checkForeignMounts refuses the other filesystems that depend on the volumes and that no running service can have mounted.
func (u *usage) checkForeignMounts() error {
	for _, r := range u.listFacts("foreign") {
		if r[2] == "covering" && (!u.hasFact("running") || u.hasFact("mounted", r[1])) {
			return newRefusal(fault.GuestBusy, "something else is mounted at %s, on top of the volumes; unmount it, or name its volume or its service too", UnescapePath(r[1]))
		}
	}
	for _, d := range u.listOwnedDefinitions() {
		if d.Type == "overlay" && u.hasFact("mounted", EscapePath(d.target)) {
			return newRefusal(fault.GuestBusy, "the overlay at %s has a layer on volume %s; unmount it", d.target, d.volume)
		}
	}
	return nil
}

func (u *usage) checkServiceHolders() error {
	if len(u.unrestorable) > 0 {
		return newRefusal(fault.GuestUnsupported, "%s %s, so berth could not mount it again", u.unrestorable[0].target, u.unrestorable[0].reason)
	}
	for _, r := range u.listFacts("loop") {
		if backingFile := UnescapePath(r[2]); r[3] != emptyField || u.findMountedVolume(backingFile) != "" {
			return newRefusal(fault.GuestUnsupported, "the loop device %s is backed by %s, and berth cannot release it; detach it with losetup", r[1], backingFile)
		}
	}
	for _, export := range u.listValues("export") {
		if u.findMountedVolume(UnescapePath(export)) != "" {
			return newRefusal(fault.GuestBusy, "%s is an NFS export; remove it with exportfs -u, or name the NFS server in services", UnescapePath(export))
		}
	}
	return nil
}
