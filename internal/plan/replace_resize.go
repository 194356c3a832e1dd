package plan

import "github.com/berth/berth/internal/cloud"

// This file has the part of a replace in place that changes the machine type.

func (r *replacer) isResizing() bool { return r.record.InPlace != nil && r.record.InPlace.Type != "" }

// hasRevertibleResize reports whether the cloud resizes a running server, and keeps its old state until a confirmation.
func (r *replacer) hasRevertibleResize() bool {
	return r.isResizing() && r.o.Capabilities.Contains(cloud.CanRevertResize)
}

// resizeReboots reports whether the resize takes the place of a stop and a start. While an earlier
// operation's resize is unconfirmed, the cloud would reject both.
func (r *replacer) resizeReboots() bool {
	return r.hasRevertibleResize() && r.old.State == cloud.Running && (r.swap == "" || r.old.HasUnconfirmedResize)
}

// stopsInPlace reports whether any step stops the server, as opposed to rebooting it.
func (r *replacer) stopsInPlace() bool {
	return r.offline || r.isResizing() && !r.hasRevertibleResize()
}

// staysStopped reports whether the server is never started. A new type alone needs no boot to take effect, so a server that was found stopped gets none.
func (r *replacer) staysStopped() bool {
	return r.isResizing() && !r.record.Running && r.swap == "" && r.request.GetMetadataFrom() == ""
}

// resizeAndStart leaves the server running with its new type, if it gets one.
func (r *replacer) resizeAndStart() {
	start, stop := newStartStep(r.old.ID), newStopStep(r.old.ID, StopServer{})
	// A server cannot be started while its resize is unconfirmed, so such a resize comes after the start.
	if r.hasRevertibleResize() {
		r.addStep(includeIf(r.offline, start), includeIf(r.offline, stop))
		r.resizeServer()
		return
	}
	if r.isResizing() && !r.offline {
		// The root disk was swapped while the server ran, and its rollback needs a running server too.
		r.addStep(stop, start)
	}
	r.resizeServer()
	r.addStep(includeIf(r.stopsInPlace(), start), includeIf(r.stopsInPlace(), stop))
}

func (r *replacer) resizeServer() {
	if serverID, inPlace := r.old.ID, r.record.InPlace; r.isResizing() {
		r.addStep(
			newStep(serverID, "change the type of "+serverID+" to "+inPlace.Type, ResizeServer{Type: inPlace.Type}, cloud.CanResize),
			newStep(serverID, "change the type of "+serverID+" back to "+inPlace.OldType, ResizeServer{Type: inPlace.OldType, RollbackFrom: inPlace.Type}),
		)
	}
}

// confirmResize comes before the commit point, because that is recorded in a tag, and a server with an unconfirmed resize accepts none.
// It also comes before any long wait: a revert cuts the power, and discards what was written to a local root disk since the resize.
func (r *replacer) confirmResize() {
	r.addStep(includeIf(r.hasRevertibleResize(), newStep(r.old.ID, "confirm the resize of "+r.old.ID, ConfirmResize{Type: r.machineType})))
}

func (r *replacer) addResizeWarnings() {
	if r.staysStopped() && len(r.request.GetHealth())+len(r.request.GetAfterStart()) > 0 {
		r.addWarnings(cloud.Finding{Code: checksSkipped, Resource: r.old.ID})
	}
	if r.resizeReboots() && r.o.NoChannel != "" && r.takesSnapshots() && len(r.o.Volumes) > 0 {
		r.addWarnings(cloud.Finding{Code: snapshotsInUse, Resource: r.old.ID})
	}
}
