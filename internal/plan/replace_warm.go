package plan

import (
	"strings"

	"github.com/berth/berth/internal/guest"
)

// addWarmSteps boots the new server while the old one still serves.
func (r *replacer) addWarmSteps() {
	if !r.isCommitted {
		r.writeRecord()
		r.launchServer()
		r.addStep(includeIf(r.guest != nil, newStep(NewServer, "wait until "+NewServer+" has booted", AwaitGuest{})))
		r.prepareGuestOfNewServer()
		r.takeOutOfService()
		r.detachVolumes()
		r.detachInterfaces()
		// From here on, a rollback must remove the new server before the old one can have its volumes back.
		r.addCompensation(r.newRemoveNewServerStep())
		r.attachToNewServer()
		r.overlapAttaches()
		r.putInService()
		r.stopOldServer()
	}
	r.retireOldServer()
}

// prepareGuestOfNewServer leaves out a server that an earlier operation has launched, which may be serving already.
func (r *replacer) prepareGuestOfNewServer() {
	if r.guest == nil || r.o.Successor != nil || len(r.guest.Layout.Mounts()) == 0 {
		return
	}
	title := "wait until cloud-init has ended on " + NewServer
	if len(r.guest.Services) > 0 {
		title = "stop " + strings.Join(r.guest.Services, ", ") + " on " + NewServer + ", once cloud-init has ended"
	}
	request := guest.Request{Services: r.guest.Services, StopTimeout: r.guest.StopTimeout, Layout: r.guest.Layout}
	r.addStep(newStep(NewServer, title, PrepareGuest{Request: request}))
}
