package guestsim

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/guest"
)

// executeFormat1Request responds to the first release, whose programs the upgrade test runs.
// That release sends a request in place of steps, and expects a layout in place of facts.
func (m *Machine) executeFormat1Request(request []guest.Record) string {
	e := &execution{Machine: m, program: request}
	failure := cmp.Or(e.findDisks(), e.checkServices())
	if failure == nil {
		switch guest.Action(request[0][1]) {
		case guest.Inspect:
			e.inspectForFormat1()
		case guest.Release:
			failure = e.releaseForFormat1()
		case guest.Mount:
			failure = e.mountForFormat1()
		default:
			failure = e.proveFree()
		}
	}
	if failure != nil {
		e.output = append(e.output, failure.toRecord())
	}
	return guest.FormatRecords(append(e.output, guest.Record{"end"}))
}

func (e *execution) inspectForFormat1() {
	for _, volumeID := range e.volumes {
		d := e.getDevice(volumeID)
		if d.UUID != "" {
			e.output = append(e.output, guest.Record{"signature", volumeID, d.UUID})
		}
		if target := e.getMountPoint(volumeID); target != "" {
			e.output = append(e.output, guest.Record{"entry", volumeID, "UUID=" + d.UUID, guest.EscapePath(target), d.Type, "defaults", "2"})
		}
	}
	isStopped := e.IsServiceStopped && len(e.listRecords("service")) > 0
	if isStopped {
		e.output = append(e.output, guest.Record{"stopped", Service})
	}
	for _, requested := range e.listRecords("want") {
		if isStopped || e.getMountPoint(requested[0]) == "" {
			e.output = append(e.output, guest.Record{"due", requested[0]})
		}
	}
}

func (e *execution) releaseForFormat1() *scriptFailure {
	mounts, wasStopped := slices.Clone(e.Mounts), e.IsServiceStopped
	if failure := cmp.Or(e.stopService(), e.unmountAll()); failure != nil {
		e.Mounts, e.IsServiceStopped = mounts, wasStopped
		return failure
	}
	if len(e.listRecords("revert")) > 0 {
		e.runInfallibleStep(guest.Record{"start_requested_services"})
	}
	return nil
}

func (e *execution) mountForFormat1() *scriptFailure {
	if failure := e.checkSignatures(); failure != nil {
		return failure
	}
	requested := e.listRecords("want")
	for _, entry := range e.listRecords("entry") {
		requested = append(requested, guest.Record{entry[0], entry[2]})
	}
	for _, r := range requested {
		if e.getDevice(r[0]).Blank {
			return newFailure("refused", "volume %s has no filesystem that can be mounted, and berth never formats", r[0])
		}
		e.mountFilesystem(guest.Record{r[0], "-", r[1], "-", "defaults"})
	}
	e.runInfallibleStep(guest.Record{"start_requested_services"})
	return nil
}
