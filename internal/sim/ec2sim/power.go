package ec2sim

import (
	"errors"

	"github.com/berth/berth/internal/sim"
)

func (a *API) startInstances(q query) (response, error) {
	return a.changeStates(q, func(s sim.Server) error {
		if s.State == sim.Suspended { // A start resumes a hibernated instance.
			if err := a.Cloud.UpdateServer(s.ID, func(s *sim.Server) { s.State = sim.Stopped }); err != nil {
				return err
			}
		}
		if s.State == sim.Stopped {
			if err := a.validateStart(s); err != nil {
				return err
			}
		}
		if err := a.Cloud.StartServer(s.ID); err != nil {
			return err
		}
		settings := a.instances[s.ID]
		settings.addressWithheld = len(a.listInterfaces(s.ID)) > 0
		a.instances[s.ID] = settings
		return nil
	})
}

// validateStart checks what a change of the instance's type may have broken.
func (a *API) validateStart(s sim.Server) error {
	switch typeInfo := instanceTypes[getInstanceType(s)]; {
	case !isOffered(typeInfo.Name, s.Zone):
		return newError("Unsupported", "The type '%s' is not offered in %s.", typeInfo.Name, s.Zone)
	case a.instances[s.ID].EBSOptimized && typeInfo.EBSOptimized == "unsupported":
		return newError("Unsupported", "The type '%s' does not support EBS optimization.", typeInfo.Name)
	default:
		return a.checkVCPUQuota(typeInfo.Name)
	}
}

func (a *API) stopInstances(q query) (response, error) {
	return a.changeStates(q, func(s sim.Server) error {
		switch settings := a.instances[s.ID]; {
		case settings.StopProtected:
			return newStopProtectedError(s.ID)
		case s.LocalRoot:
			return newError("UnsupportedOperation", "The instance '%s' has no EBS root and cannot be stopped.", s.ID)
		case settings.Spot == OneTimeSpot:
			return newError("UnsupportedOperation", "The instance '%s' has a one-time Spot request and cannot be stopped.", s.ID)
		case s.State == sim.Suspended:
			return sim.ErrAlreadyInState
		case isFence(q), s.State == sim.Failed && s.IsHung: // EC2 reports the latter as running, so it accepts any stop.
			return a.shutDown(s, a.Cloud.ForceStopServer)
		}
		return a.shutDown(s, a.Cloud.StopServer)
	})
}

// isFence reports whether a stop cuts the power at once. With Force alone, EC2 first waits for the guest.
func isFence(q query) bool { return q.getBool("Force") && q.getBool("SkipOsShutdown") }

func (a *API) terminateInstances(q query) (response, error) {
	return a.changeStates(q, func(s sim.Server) error {
		if a.instances[s.ID].StopProtected {
			return newStopProtectedError(s.ID)
		}
		return a.shutDown(s, a.Cloud.DeleteServer)
	})
}

func newStopProtectedError(id string) error {
	return newError("OperationNotPermitted", "The instance '%s' has its 'disableApiStop' attribute set.", id)
}

func (a *API) shutDown(s sim.Server, change func(id string) error) error {
	// getInstanceType derives the type from LocalDisks, which the change clears, so the type is stored first.
	if err := a.Cloud.UpdateServer(s.ID, func(s *sim.Server) { s.Type = getInstanceType(*s) }); err != nil {
		return err
	}
	if err := change(s.ID); err != nil {
		return err
	}
	settings := a.instances[s.ID]
	settings.stopCount++
	a.instances[s.ID] = settings
	return nil
}

// changeStates applies change to each instance in the request. An instance that is already in the target state is no
// error.
func (a *API) changeStates(q query, change func(sim.Server) error) (response, error) {
	type stateChange struct {
		ID       string   `xml:"instanceId"`
		Previous stateXML `xml:"previousState"`
		Current  stateXML `xml:"currentState"`
	}
	var changes []stateChange
	for _, id := range q.getList("InstanceId") {
		before, err := a.getServer(id)
		if err == nil {
			err = change(before)
		}
		if err != nil && !errors.Is(err, sim.ErrAlreadyInState) {
			return nil, err
		}
		after, _ := a.Cloud.ConsistentView().GetServer(id)
		changes = append(changes, stateChange{id, renderState(before), renderState(after)})
	}
	return struct {
		Changes []stateChange `xml:"instancesSet>item"`
	}{changes}, nil
}
