package guest

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
)

// planRelease returns the program that frees the disks, with the compensation that restores them if a step fails.
func planRelease(r Request, f *facts) (*program, error) {
	if !f.hasFact("digest") || slices.ContainsFunc(r.Disks, func(d Disk) bool { return !f.hasVolume(d.Volume) }) {
		return nil, errNeedsFacts
	}
	u := newUsage(f)
	if err := u.checkReleasable(); err != nil {
		return nil, err
	}
	u.claimDefinitions(r)
	isRollback := r.Rollback || r.Revert
	p := newProgram(r)
	p.addInspection()
	p.expectRecords(f, "digest")
	// These holders come and go, so the digests leave them out. A new one should cause a refusal before the services stop.
	for _, kind := range []string{"foreign", "loop", "export"} {
		if !f.hasFact(kind) {
			p.forbidFact(kind)
		}
	}
	if isRollback {
		p.expectPresence(f, "journal")
	}
	p.addStep("verify_facts")
	if !isRollback {
		u.addJournal(p, r)
	}

	p.addStep("begin_release")
	u.addDeactivation(p)
	switch {
	case isRollback && f.hasFact("journal"):
		p.addStep("restore_files")
	case r.Revert && !r.IsResumed:
		// A mount opens its journal before it changes a file, so every definition is the guest's own.
	case r.Revert:
		// The mount was an earlier operation's, whose journal is unknown. It cannot have written a line that is not in use.
		u.addRemoval(p, cloud.MapSlice(u.describedIndexes, func(index int) definition { return u.definitions[index] }), false)
		requested := cloud.MapSlice(r.Mounts, func(m NewMount) string { return EscapePath(m.Path) })
		p.addStep(slices.Concat([]string{"remove_guards"}, listGuardedTargets(u.layout.Entries), requested)...)
	default:
		u.addRemoval(p, u.listOwnedDefinitions(), true)
		// A repeated release no longer sees the mounts, so the request's layout counts too.
		p.addGuards(r, slices.Concat(u.layout.Entries, r.Layout.Entries))
	}
	p.addStep("reload_units")
	p.addStep("prove_free")
	p.addStep("commit_release")
	if r.Revert {
		p.addStep("start_requested_services")
	}
	p.addStep("report_ended_mounts")
	u.addReleaseCompensation(p)
	return p, nil
}

// claimDefinitions assigns to its volume each definition that the request's layout has recorded. If an earlier attempt was killed
// after it deactivated LVM, LUKS or RAID, the source no longer resolves, and the definition would stay and stop the next boot.
func (u *usage) claimDefinitions(r Request) {
	for _, entry := range r.Layout.Entries {
		if !entry.isConfigured() || !u.hasVolume(entry.Volume) || u.hasFact("mounted", entry.Target) {
			continue
		}
		for index, d := range u.definitions {
			if d.volume == "" && d.unit == entry.Unit && (d.unit != "" || d.line.text == entry.getLine()) {
				u.definitions[index].volume = entry.Volume
			}
		}
	}
}

// addJournal has the guest record the changes for a rollback, and keep each volume's layout for a later attach.
func (u *usage) addJournal(p *program, r Request) {
	switch {
	case len(u.active) > 0:
		// Files are changed only after the last unmount, so an existing journal is from an earlier operation.
		p.addStep("open_journal", "reset")
	case len(u.listOwnedDefinitions())+len(u.layout.Mappings) > 0 && !slices.ContainsFunc(r.Layout.Entries, u.isDefinitionMissing):
		p.addStep("open_journal")
	case len(r.Layout.Entries) > 0:
		// An earlier release has changed the files. Format 1 kept no journal, and a new one would lack the lines that it removed.
		// Without a journal, a rollback writes them from the layout.
		p.addStep("reopen_journal")
	}
	for _, disk := range r.Disks {
		layout := u.layout.selectVolume(disk.Volume)
		// An earlier attempt may have unmounted the volume, and then only the request shows what was mounted.
		if requested := r.Layout.selectVolume(disk.Volume); len(requested.Mounts()) > len(layout.Mounts()) {
			layout = requested
		}
		if len(r.Services) > 0 {
			layout.Entries = slices.DeleteFunc(layout.Entries, Entry.isUnconfiguredBind)
		}
		if len(layout.Entries) > 0 {
			encoded, _ := json.Marshal(layout) // Strings and booleans always encode.
			p.addStep("save_layout", disk.Volume, EscapePath(string(encoded)))
		}
	}
}

// isDefinitionMissing reports whether the entry had a line or a unit that the guest no longer has.
func (u *usage) isDefinitionMissing(e Entry) bool {
	return e.isConfigured() && !slices.ContainsFunc(u.listOwnedDefinitions(), func(d definition) bool { return d.target == e.getTarget() })
}

func (u *usage) addDeactivation(p *program) {
	p.addStep("stop_services")
	if binds := cloud.FilterSlice(u.active, Entry.isUnconfiguredBind); len(binds) > 0 && u.hasFact("running") {
		p.addStep(slices.Concat([]string{"record_ended_mounts"}, cloud.MapSlice(binds, func(e Entry) string { return e.Target }))...)
	}
	for _, m := range u.unrestorable {
		p.addStep("refuse_if_mounted", EscapePath(m.target))
	}
	for _, entry := range u.active {
		if entry.isSwap() {
			p.addStep("disable_swap", entry.Volume, entry.Source)
		}
	}
	p.addStep("unmount_all")
	// systemd unmounts lazily when it stops an automount, so this comes after berth's own unmount.
	for _, target := range u.listAutomountTargets() {
		p.addStep("set_automount", "stop", target)
	}
	p.addStep("deactivate_layers")
}

func (u *usage) listAutomountTargets() (targets []string) {
	for _, d := range u.listOwnedDefinitions() {
		if d.Options.isAutomount() || len(u.listAutomountFiles(d.target)) > 0 {
			targets = append(targets, EscapePath(d.target))
		}
	}
	return targets
}

// addRemoval removes the definitions and the crypttab lines, so that no boot needs the absent disks.
func (u *usage) addRemoval(p *program, definitions []definition, includesClosedMappings bool) {
	for _, d := range definitions {
		if d.unit == "" {
			p.editLine(d.line, "delete")
		}
		for _, file := range u.listDefinitionFiles(d) {
			p.addUnique("step", "remove_file", EscapePath(file.Path))
		}
		if matched := d.match.device; matched.name != "" && matched.uuid == "" {
			p.addNote("berth removed %s and does not carry it, since its device %s has no UUID.", d.describe(), strings.TrimSpace(d.Source))
		}
	}
	for _, m := range u.mappingLines {
		if u.isMappingOwned(m) && (includesClosedMappings || u.isMappingOpen(m.name)) {
			p.editLine(m.tableLine, "delete")
		}
	}
	p.addTableEdits()
}

// listGuardedTargets leaves out the binds that a service may create itself, since it could never start if it required them.
func listGuardedTargets(entries []Entry) (targets []string) {
	for _, entry := range entries {
		if entry.isActiveMount() && !entry.isUnconfiguredBind() && !slices.Contains(targets, entry.Target) {
			targets = append(targets, entry.Target)
		}
	}
	return targets
}

// addGuards keeps the request's services from starting while the entries are not mounted.
func (p *program) addGuards(r Request, entries []Entry) {
	if targets := listGuardedTargets(entries); len(r.Services) > 0 && len(targets) > 0 {
		p.addStep(slices.Concat([]string{"add_guards"}, targets)...)
	}
}

func (u *usage) addReleaseCompensation(p *program) {
	for _, step := range []string{"report_storage_effects", "revert_run", "reload_units", "reactivate_layers"} {
		p.addCompensation(step)
	}
	for _, target := range u.listAutomountTargets() {
		p.addCompensation("set_automount", "start", target)
	}
	for _, entry := range u.active {
		if entry.Type == "xfs" && u.hasFact("duplicate", entry.getUUID()) {
			entry.Options = EscapePath(string(entry.getOptions().AddMissing("nouuid")))
		}
		for _, call := range listActivationCalls(entry, allowFiles) {
			p.addCompensation(call...)
		}
	}
	p.addCompensation(slices.Concat([]string{"verify_mounted"}, listGuardedTargets(u.active))...)
	p.addCompensation("restart_services")
}
