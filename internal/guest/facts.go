package guest

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/fault"
)

// facts are what script/facts.sh reports about a guest. All paths are unescaped.
// The zero value predicts a guest that has nothing configured for the request's disks and paths.
type facts struct {
	records []Record
	// isCurrent means that the guest has just reported them, so that a refusal may rest on them.
	isCurrent bool

	devices   []device
	mounts    []mount
	swaps     []swapArea
	lines     []tableLine
	unitFiles []UnitFile
	// canonicalPaths has the configured paths that are not canonical as they are written.
	canonicalPaths map[string]string
	// sources has the configured sources that can mean one of the devices.
	sources map[string]sourceMatch
	paths   map[string]pathStatus
}

// device is one of the request's disks, or a partition or a mapped device on top of one. A value that it lacks is empty.
type device struct{ volume, name, kind, signatureType, uuid, path string }

func (d device) hasFilesystem() bool {
	return d.uuid != "" && d.signatureType != swapType && !strings.HasSuffix(d.signatureType, "_member") && !strings.HasPrefix(d.signatureType, "crypto_")
}

func (d device) isDiskOrPartition() bool { return d.kind == "disk" || d.kind == "part" }

// mount is a line of mountinfo for one of the devices.
type mount struct {
	device            device
	target, root      string
	flags, superblock Options
	isDirectory       bool
}

// swapArea is active, on one of the devices or in a file anywhere.
type swapArea struct {
	device   device
	path     string
	priority int
}

type tableLine struct {
	table  string
	number int
	text   string
}

type sourceMatch struct {
	device device
	// isAmbiguous means that a device which is not the request's matches too.
	isAmbiguous bool
}

type pathStatus struct{ canonical, status string }

// The statuses of a path.
const (
	statusEmpty        = "empty"
	statusFiles        = "files"
	statusMounted      = "mounted"
	statusNondirectory = "nondirectory"
)

// factFieldCounts has the number of fields of each kind of fact.
var factFieldCounts = map[string]int{
	"device": 7, "read-only": 1, "pooled": 2, "blank": 1, "nonzero": 1, "duplicate": 1, "uuid": 2, "filesystem-count": 2, "luks": 6,
	"mount": 6, "swap": 2, "swap-file": 2, "foreign": 2, "mounted": 1, "loop": 3, "export": 1,
	"line": 3, "unit-line": 2, "unit-link": 2, "canonical": 2, "target": 1, "source": 3, "label-conflict": 1, "saved-layout": 2,
	"path": 3, "unguarded": 1, "running": 1, "stopped": 1, "dependent": 1, "journal": 0, "digest": 2, "complete": 0,
	// These are from script/sizes.sh.
	"size": 3, "boot-sector": 4, "table-entry": 3, "partition": 3, "mapping": 3, "physical-volume": 8, "free-extents": 3, "logical-volume": 5,
	"filesystem": 5, "tool": 1, "capability": 1,
	// These are from script/freeze_facts.sh.
	"needed": 2, "visible": 3, "backing": 2, "claimed": 1, "missing-program": 1,
}

// parseFacts decodes the records. It rejects a list that lacks its last record, as the script writes when its disk is full.
func parseFacts(records []Record) (*facts, error) {
	f := &facts{records: records, canonicalPaths: map[string]string{}, sources: map[string]sourceMatch{}, paths: map[string]pathStatus{}}
	for _, r := range records {
		if fieldCount, isKnown := factFieldCounts[r[0]]; !isKnown || !r.Is(r[0], fieldCount) {
			return nil, fault.New(fault.GuestUnsupported, "invalid record in the facts from the guest: "+joinPrintable(r))
		}
		f.addStorageFact(r)
		f.addConfigurationFact(r)
	}
	if !f.hasFact("complete") {
		return nil, fault.Errorf(fault.Unavailable, "the facts from the guest are incomplete")
	}
	return f, nil
}

func (f *facts) addStorageFact(r Record) {
	switch r[0] {
	case "device":
		f.devices = append(f.devices, device{
			volume: r[1], name: r[2], kind: r[4], signatureType: decodeOptional(r[5]), uuid: decodeOptional(r[6]), path: UnescapePath(r[7]),
		})
	case "mount":
		f.mounts = append(f.mounts, mount{
			device: f.getDevice(r[1]), target: UnescapePath(r[2]), root: UnescapePath(r[3]),
			flags: Options(r[4]), superblock: Options(UnescapePath(r[5])), isDirectory: r[6] != statusNondirectory,
		})
	case "swap", "swap-file":
		area := swapArea{device: f.getDevice(r[1])}
		if area.priority, _ = strconv.Atoi(r[2]); r[0] == "swap-file" {
			area.path = UnescapePath(r[1])
		}
		f.swaps = append(f.swaps, area)
	case "source":
		f.sources[UnescapePath(r[1])] = sourceMatch{device: f.getDevice(r[2]), isAmbiguous: r[3] != "unique"}
	}
}

func (f *facts) addConfigurationFact(r Record) {
	switch r[0] {
	case "line":
		number, _ := strconv.Atoi(r[2]) // An edit of line 0 matches nothing.
		f.lines = append(f.lines, tableLine{table: r[1], number: number, text: UnescapePath(r[3])})
	case "unit-line":
		filePath := UnescapePath(r[1])
		if last := len(f.unitFiles) - 1; last < 0 || f.unitFiles[last].Path != filePath || f.unitFiles[last].Destination != "" {
			f.unitFiles = append(f.unitFiles, UnitFile{Path: filePath})
		}
		f.unitFiles[len(f.unitFiles)-1].Content += UnescapePath(strings.TrimPrefix(r[2], ":")) + "\n"
	case "unit-link":
		f.unitFiles = append(f.unitFiles, UnitFile{Path: UnescapePath(r[1]), Destination: UnescapePath(r[2])})
	case "canonical":
		f.canonicalPaths[UnescapePath(r[1])] = UnescapePath(r[2])
	case "path":
		f.paths[UnescapePath(r[1])] = pathStatus{canonical: UnescapePath(r[2]), status: r[3]}
	}
}

func decodeOptional(field string) string {
	if field == emptyField {
		return ""
	}
	return field
}

// listFacts returns the records that start with the fields.
func (f *facts) listFacts(prefix ...string) (records []Record) {
	for _, r := range f.records {
		if len(r) >= len(prefix) && slices.Equal([]string(r[:len(prefix)]), prefix) {
			records = append(records, r)
		}
	}
	return records
}

func (f *facts) hasFact(prefix ...string) bool { return len(f.listFacts(prefix...)) > 0 }

// listValues returns the first field of each record of a kind.
func (f *facts) listValues(kind string) (values []string) {
	for _, r := range f.listFacts(kind) {
		values = append(values, r[1])
	}
	return values
}

func (f *facts) findDevice(matches func(device) bool) (device, bool) {
	if index := slices.IndexFunc(f.devices, matches); index >= 0 {
		return f.devices[index], true
	}
	return device{}, false
}

func (f *facts) getDevice(name string) device {
	found, _ := f.findDevice(func(d device) bool { return d.name == name })
	return found
}

func (f *facts) hasVolume(volumeID string) bool {
	return slices.ContainsFunc(f.devices, func(d device) bool { return d.volume == volumeID })
}

// getCanonicalPath resolves a path that the guest's configuration names.
func (f *facts) getCanonicalPath(written string) string {
	if !path.IsAbs(written) {
		return written
	}
	return cmp.Or(f.canonicalPaths[written], path.Clean(written))
}

// isBeneath reports whether a path is the directory or inside it.
func isBeneath(filePath, directory string) bool {
	return strings.HasPrefix(filePath+"/", strings.TrimSuffix(directory, "/")+"/")
}
