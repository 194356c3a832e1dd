package guest

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
)

// program is one run of the script: the steps to execute, and the data that they read.
type program struct {
	records []Record
	// notes are for the caller, if the steps succeed.
	notes []string
}

// newProgram returns a program that has the request's data, and no steps yet.
func newProgram(r Request) *program {
	p := &program{}
	p.addRecord("request", string(r.Action), strconv.FormatInt(max(r.Timestamp.UnixMilli(), 0), 10),
		formatSeconds(r.WaitTimeout), formatSeconds(r.getStopTimeout()), getJournalName(r))
	// The digests of the facts depend on the order of the disks, which differs between an inspection and a later request.
	for _, disk := range slices.SortedFunc(slices.Values(r.Disks), func(a, b Disk) int { return cmp.Compare(a.Volume, b.Volume) }) {
		p.addRecord(slices.Concat([]string{"disk", disk.Volume}, disk.Serials)...)
		for _, uuid := range r.Layout.Signatures[disk.Volume] {
			p.addRecord("signature", disk.Volume, uuid)
		}
	}
	p.addEach("service", r.Services)
	p.addEach("shared", r.Shared)
	p.addEach("stopped", r.Layout.Stopped)
	p.addEach("dependent", r.Layout.Dependents)
	for _, m := range r.Mounts {
		p.addRecord("new-volume", m.Volume)
		p.queryPath(m.Path)
		if m.FormatIfBlank != "" {
			p.addRecord("format", m.Volume)
		}
		if m.NeverAttached {
			p.addRecord("never-attached", m.Volume)
		}
	}
	return p
}

// getJournalName returns the name under which the guest keeps the files that an action changed, for its rollback.
// That of a release is derived from the layout, so that an operation which resumes from tags finds it too.
func getJournalName(r Request) string {
	if isRollback := r.Rollback || r.Revert; (r.Action == Mount) != isRollback {
		return fmt.Sprintf("mount-%.8x", sha256.Sum256([]byte(r.OperationID)))
	}
	layout, _ := json.Marshal(r.Layout) // Strings and booleans always encode.
	return fmt.Sprintf("release-%.8x", sha256.Sum256(layout))
}

func (p *program) addRecord(fields ...string) { p.records = append(p.records, fields) }

func (p *program) addUnique(fields ...string) {
	if !slices.ContainsFunc(p.records, func(r Record) bool { return slices.Equal([]string(r), fields) }) {
		p.addRecord(fields...)
	}
}

func (p *program) addEach(kind string, values []string) {
	for _, value := range values {
		p.addRecord(kind, value)
	}
}

// addStep appends a call of a function in script/.
func (p *program) addStep(call ...string) { p.addRecord(slices.Concat([]string{"step"}, call)...) }

// addCompensation appends a call that runs if a step fails after begin_release.
func (p *program) addCompensation(call ...string) {
	p.addRecord(slices.Concat([]string{"compensation"}, call)...)
}

// queryPath has the facts include the canonical form and the status of a path.
func (p *program) queryPath(path string) { p.addUnique("path", EscapePath(path)) }

// expectFact makes verify_facts report the facts and stop, unless one of them starts with the fields.
func (p *program) expectFact(prefix ...string) {
	p.addUnique(slices.Concat([]string{"expect"}, prefix)...)
}

// forbidFact makes verify_facts report the facts and stop if one of them starts with the fields.
func (p *program) forbidFact(prefix ...string) {
	p.addUnique(slices.Concat([]string{"forbid"}, prefix)...)
}

// expectPresence has verify_facts check that facts with the prefix exist if and only if f has some.
func (p *program) expectPresence(f *facts, prefix ...string) {
	if f.hasFact(prefix...) {
		p.expectFact(prefix...)
	} else {
		p.forbidFact(prefix...)
	}
}

// expectRecords has verify_facts check that the facts with the prefix still hold, or that there are still none.
func (p *program) expectRecords(f *facts, prefix ...string) {
	p.expectPresence(f, prefix...)
	for _, r := range f.listFacts(prefix...) {
		p.expectFact(r...)
	}
}

func (p *program) addNote(format string, args ...any) {
	p.notes = append(p.notes, joinPrintable([]string{fmt.Sprintf(format, args...)}))
}

// editLine adds an edit for edit_table. The operation is delete, disable, or replace with the text.
func (p *program) editLine(line tableLine, operation string, text ...string) {
	p.addUnique(slices.Concat([]string{"edit", line.table, operation, strconv.Itoa(line.number)}, text)...)
}

// addTableEdits adds a step for each table that has edits.
func (p *program) addTableEdits() {
	for _, table := range []string{FstabPath, CrypttabPath} {
		if slices.ContainsFunc(p.records, func(r Record) bool { return r[0] == "edit" && r[1] == table }) {
			p.addStep("edit_table", table)
		}
	}
}

// The modes of mount_filesystem.
const (
	requireEmpty = "empty"
	allowFiles   = "any"
)

// listActivationCalls returns the calls that mount an entry or enable its swap area.
func listActivationCalls(e Entry, mode string) [][]string {
	options := e.getOptions()
	if e.isSwap() {
		call := []string{"enable_swap", e.Volume, e.Source}
		for _, priority := range options.getValues("pri") {
			call = append(call, "-p", priority)
		}
		if options.HasAny("discard") {
			call = append(call, "-d")
		}
		return [][]string{call}
	}
	calls := [][]string{{"mount_filesystem", e.Volume, e.Source, e.Target, e.Type, EscapePath(string(options.toMountArgument())), mode}}
	flags := options.removeFunc(func(option string) bool {
		return !slices.Contains([]string{"ro", "nosuid", "nodev", "noexec", "noatime", "nodiratime"}, option)
	})
	if options.isBind() && flags != "" {
		calls = append(calls, []string{"remount_bind", e.Target, string(flags)})
	}
	if options.HasAny("quota", "usrquota", "grpquota", "prjquota") || len(options.getValues("usrjquota", "grpjquota")) > 0 {
		calls = append(calls, []string{"enable_quotas", e.Target})
	}
	return calls
}
