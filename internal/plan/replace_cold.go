package plan

import "github.com/berth/berth/internal/cloud"

// addColdSteps detaches everything from the old server before the new one boots, so that a launch can take it over.
func (r *replacer) addColdSteps() {
	if !r.isCommitted {
		// The launch needs the old server stopped if it takes that server's name, its address or its
		// interfaces: a running guest would lose the interface that it is reached through.
		stopsBeforeLaunch := r.record.Name != "" || r.launchTakesInterfaces() || len(r.record.ListAddresses(cloud.PrimaryAddress)) > 0

		r.writeRecord()
		r.takeOutOfService()
		r.detachVolumes()
		if stopsBeforeLaunch {
			r.stopOldServer()
			r.detachInterfaces()
			r.releasePrimaryAddresses()
			r.releaseName()
		} else {
			r.detachInterfaces()
			r.beginStopOldServer()
		}
		r.launchServer()
		r.attachToNewServer()
		r.putInService()
		if !stopsBeforeLaunch {
			r.awaitOldServerStop()
		}
	}
	r.retireOldServer()
}
