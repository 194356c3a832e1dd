package aws

import (
	"regexp"
	"strings"

	"github.com/berth/berth/internal/cloud"
)

// spareDeviceCount is how many names a preview offers beyond one for each candidate, for the retries after DeviceTaken.
const spareDeviceCount = 32

// dataDevicePattern matches the names that an HVM instance takes for a data volume.
var dataDevicePattern = regexp.MustCompile(`^(/dev/)?((sd|xvd)[b-z]|xvd[a-c][a-z]|xvdd[a-x])$`)

// preferredDevices starts at the letter f, because images map instance store to earlier
// letters, and DescribeInstances does not show those mappings.
var preferredDevices = func() (names []string) {
	for _, run := range []struct {
		prefix      string
		first, last rune
	}{{"sd", 'f', 'z'}, {"xvdb", 'a', 'z'}, {"xvdc", 'a', 'z'}, {"xvda", 'a', 'z'}, {"xvdd", 'a', 'x'}} {
		for letter := run.first; letter <= run.last; letter++ {
			names = append(names, "/dev/"+run.prefix+string(letter))
		}
	}
	return names
}()

// deviceSlot is a device name without its prefix and partition number: /dev/sdf, xvdf and /dev/sdf1 all name the slot "f".
type deviceSlot string

func parseSlot(device string) deviceSlot {
	name := strings.TrimPrefix(device, "/dev/")
	name = strings.TrimPrefix(strings.TrimPrefix(name, "xvd"), "sd")
	return deviceSlot(strings.TrimRight(name, "0123456789"))
}

func indexBySlot(attachments []cloud.Attachment) map[deviceSlot]cloud.Attachment {
	slots := map[deviceSlot]cloud.Attachment{}
	for _, a := range attachments {
		slots[parseSlot(a.Device)] = a
	}
	return slots
}

// listFreeDevices returns device names that no attachment or candidate has, and a finding for each requested name that cannot be used.
func listFreeDevices(server cloud.Server, candidates []cloud.Candidate) (free []string, findings []cloud.Finding) {
	taken := indexBySlot(server.Attachments)
	for _, c := range cloud.FilterSlice(candidates, func(c cloud.Candidate) bool { return c.Device != "" }) {
		holder, isTaken := taken[parseSlot(c.Device)]
		finding := cloud.Finding{Code: cloud.DeviceInUse, Resource: c.Volume.ID, Device: c.Device, Related: holder.Volume, Feature: holder.Device}
		switch {
		case !dataDevicePattern.MatchString(c.Device):
			finding.Code, finding.Feature = cloud.InvalidDeviceName, "/dev/sd[b-z], /dev/xvd[b-z] or /dev/xvdaa to /dev/xvddx"
		case !isTaken:
			taken[parseSlot(c.Device)] = cloud.Attachment{Volume: c.Volume.ID, Device: c.Device}
			continue
		case holder.Server == "":
			finding.Code = cloud.DuplicateDevice
		}
		findings = append(findings, finding)
	}
	for _, name := range preferredDevices {
		if _, isTaken := taken[parseSlot(name)]; !isTaken && len(free) < len(candidates)+spareDeviceCount {
			free = append(free, name)
		}
	}
	return free, findings
}
