package openstacksim

import (
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

var accepted = &router.Response{Status: http.StatusAccepted}

func (a *API) chooseAction(r request) (sim.Op, handler) {
	var actions map[string]json.RawMessage
	r.decodeBody(&actions)
	for name := range actions {
		switch name {
		case "os-start":
			return sim.OpStart, a.withServer(a.newPowerHandler("start", a.Cloud.StartServer))
		case "os-stop":
			return sim.OpStop, a.withServer(a.stopServer)
		case "os-getConsoleOutput":
			return sim.OpRead, a.withServer(func(_ request, s instance) (*router.Response, error) {
				return newResponse(http.StatusOK, "output", s.ConsoleOutput()), nil
			})
		case "rebuild":
			return sim.OpReimage, a.withServer(a.rebuildServer)
		case "resize":
			return sim.OpResize, a.withServer(a.resizeServer)
		case "confirmResize", "revertResize":
			return sim.OpResize, a.withServer(a.newResizeFinisher(name))
		case "createImage":
			return sim.OpSnapshot, a.withServer(a.createImage)
		case "lock", "unlock":
			return sim.OpModify, a.withServer(func(_ request, s instance) (*router.Response, error) {
				return accepted, a.updateServer(s, func(s *sim.Server) { s.Protected = name == "lock" })
			})
		}
	}
	return sim.OpModify, func(r request) (*router.Response, error) { return nil, r.newMalformedError() }
}

func (a *API) newPowerHandler(action string, change func(id string) error) serverHandler {
	return func(_ request, s instance) (*router.Response, error) {
		if err := s.checkState(action); err != nil {
			return nil, err
		}
		if a.runAction(s, action, func() error { return change(s.ID) }) != nil {
			return nil, s.newStateError(action)
		}
		return accepted, nil
	}
}

// stopServer cuts the power of a guest that cannot shut down. Nova rejects the stop of a server that has never been launched, or that has a task.
func (a *API) stopServer(r request, s instance) (*router.Response, error) {
	stop := a.Cloud.StopServer
	if s.task == "" {
		s.settings.stopsFromError = s.State == sim.Failed
		if s.IsHung || s.State == sim.Failed && !s.isUnscheduled() {
			stop = a.Cloud.ForceStopServer
		}
	}
	return a.newPowerHandler("stop", stop)(r, s)
}

func (a *API) deleteServer(_ request, s instance) (*router.Response, error) {
	if s.Protected {
		return nil, s.newLockedError()
	}
	// Nova accepts a second delete too, so the model's error is ignored.
	_ = a.runAction(s, "delete", func() error {
		a.detachPorts(s, func(p Port) bool { return p.Preserved })
		return a.Cloud.DeleteServer(s.ID)
	})
	return &router.Response{Status: http.StatusNoContent}, nil
}

func (a *API) createImage(r request, s instance) (*router.Response, error) {
	var body struct {
		Image struct {
			Name     string
			Metadata map[string]string
		} `json:"createImage"`
	}
	switch {
	case !r.decodeBody(&body) || body.Image.Name == "":
		return nil, r.newMalformedError()
	case !s.LocalRoot:
		return nil, newError(http.StatusNotImplemented, "Images of servers that boot from a volume are not simulated.")
	case s.task != "" || s.State == sim.Failed || s.UnconfirmedResizeFrom != "":
		return nil, s.newStateError("createImage")
	}
	id, err := a.Cloud.CreateSnapshot(sim.Snapshot{Server: s.ID, Tags: body.Image.Metadata})
	if err != nil {
		return nil, s.newStateError("createImage")
	}
	a.snapshotNames[id] = body.Image.Name
	return newResponse(http.StatusAccepted, "image_id", id), nil
}

func (a *API) updateMetadata(r request, s instance) (*router.Response, error) {
	var body struct{ Metadata map[string]string }
	if !r.decodeBody(&body) {
		return nil, r.newMalformedError()
	}
	merged := map[string]string{}
	maps.Copy(merged, s.Tags)
	maps.Copy(merged, body.Metadata)
	if err := s.checkMetadataState("update metadata"); err != nil {
		return nil, err
	}
	if err := a.checkMetadata(merged); err != nil {
		return nil, err
	}
	return newResponse(http.StatusOK, "metadata", merged), a.updateServer(s, func(s *sim.Server) { maps.Copy(s.Tags, body.Metadata) })
}

func (a *API) deleteMetadata(r request, s instance) (*router.Response, error) {
	key := r.PathValue("key")
	if _, ok := s.Tags[key]; !ok {
		return nil, newError(http.StatusNotFound, "Metadata item was not found")
	}
	if err := s.checkMetadataState("delete metadata"); err != nil {
		return nil, err
	}
	return &router.Response{Status: http.StatusNoContent}, a.updateServer(s, func(s *sim.Server) { delete(s.Tags, key) })
}

// checkMetadataState returns an error if the server's lock or status forbids a metadata change. Unlike checkState, it
// ignores task_state, as Nova does.
func (i instance) checkMetadataState(action string) error {
	if i.Protected {
		return i.newLockedError()
	}
	if !slices.Contains([]string{"ACTIVE", "PAUSED", "SUSPENDED", "SHUTOFF"}, i.status) {
		return i.newStateError(action)
	}
	return nil
}

var metadataKey = regexp.MustCompile(`^[a-zA-Z0-9_:. -]{1,255}$`)

func (a *API) checkMetadata(metadata map[string]string) error {
	const maxValueLength = 255
	for key, value := range metadata {
		if !metadataKey.MatchString(key) {
			return newInputError("metadata", key+": "+value, "does not match any of the regexes")
		}
		if utf8.RuneCountInString(value) > maxValueLength {
			return newInputError(key, value, "is too long")
		}
	}
	if limit := a.deployment.Quota.MetadataItems; exceedsLimit(len(metadata), limit) {
		return newError(http.StatusForbidden, "Maximum number of metadata items exceeds %d", limit)
	}
	return nil
}

func (a *API) updateServer(s instance, change func(*sim.Server)) error {
	if a.Cloud.UpdateServer(s.ID, change) != nil {
		return newError(http.StatusNotFound, "Instance %s could not be found.", s.ID)
	}
	return nil
}
