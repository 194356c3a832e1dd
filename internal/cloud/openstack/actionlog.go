package openstack

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
)

// Nova's names for the actions in a server's action log.
const (
	actionAttachVolume    = "attach_volume"
	actionDetachVolume    = "detach_volume"
	actionAttachInterface = "attach_interface"
	actionDetachInterface = "detach_interface"
	actionStart           = "start"
	actionStop            = "stop"
	actionReboot          = "reboot"
	actionRebuild         = "rebuild"
	actionDelete          = "delete"
	actionResize          = "resize"
	actionConfirmResize   = "confirmResize"
	actionRevertResize    = "revertResize"
)

// novaAction is an entry of a server's action log. When a compute host fails a request that the API has
// accepted, Nova reverts the server's state, and this entry is the only evidence of the failure.
type novaAction struct {
	Name      string `json:"action"`
	RequestID string `json:"request_id"`
	// Message is "Error" once one of the action's events has failed, and is empty otherwise.
	Message string `json:"message"`
	// Events are newest first. They are absent from a list of actions.
	Events []novaEvent `json:"events"`
}

type novaEvent struct {
	Name   string `json:"event"`
	Result string `json:"result"`
	// Details is the exception's message. The default policy shows it to administrators only.
	Details string `json:"details"`
}

// GetAttachFailure returns why the server's latest volume attach failed, or "" if it has not failed.
func (d *Driver) GetAttachFailure(ctx context.Context, serverID string) (string, error) {
	return d.getFailure(ctx, serverID, actionAttachVolume, actionDetachVolume)
}

// GetDetachFailure returns why the server's latest volume detach failed, or "" if it has not failed.
func (d *Driver) GetDetachFailure(ctx context.Context, serverID string) (string, error) {
	return d.getFailure(ctx, serverID, actionDetachVolume, actionAttachVolume)
}

// GetStateFailure returns why the server's latest start, stop or, if desired is empty, delete failed, or "" if it has not failed.
func (d *Driver) GetStateFailure(ctx context.Context, serverID string, desired cloud.ServerState) (string, error) {
	switch desired {
	case cloud.Running:
		return d.getFailure(ctx, serverID, actionStart, actionStop)
	case cloud.Stopped:
		return d.getFailure(ctx, serverID, actionStop, actionStart)
	}
	return d.getFailure(ctx, serverID, actionDelete)
}

// GetReimageFailure returns why the server's latest rebuild failed, or "" if it has not failed.
func (d *Driver) GetReimageFailure(ctx context.Context, serverID string) (string, error) {
	return d.getFailure(ctx, serverID, actionRebuild)
}

// GetResizeFailure returns why the latest of the server's resizes, their confirmations and their reverts failed, or "" if it has not failed.
func (d *Driver) GetResizeFailure(ctx context.Context, serverID string) (string, error) {
	actions, err := d.listActions(ctx, serverID)
	for _, action := range actions {
		if slices.Contains([]string{actionResize, actionConfirmResize, actionRevertResize}, action.Name) {
			return d.describeFailure(ctx, serverID, action), nil
		}
	}
	return "", err
}

// GetInterfaceFailure returns why the server's latest interface attach or, unless attach is set, detach failed, or "" if it has not failed.
func (d *Driver) GetInterfaceFailure(ctx context.Context, serverID string, attach bool) (string, error) {
	if attach {
		return d.getFailure(ctx, serverID, actionAttachInterface, actionDetachInterface)
	}
	return d.getFailure(ctx, serverID, actionDetachInterface, actionAttachInterface)
}

// GetLatestFailure returns why the server's latest action of any kind, such as a resize, failed, or "" if it has not failed.
func (d *Driver) GetLatestFailure(ctx context.Context, serverID string) (string, error) {
	actions, err := d.listActions(ctx, serverID)
	if err != nil || len(actions) == 0 {
		return "", err
	}
	return d.describeFailure(ctx, serverID, actions[0]), nil
}

// getFailure describes the newest action with the name, unless one of supersededBy is newer.
//
// Nova records an action before it responds to the request. The newest one is therefore never
// older than the caller's accepted request, and no clocks have to be compared.
func (d *Driver) getFailure(ctx context.Context, serverID, name string, supersededBy ...string) (string, error) {
	actions, err := d.listActions(ctx, serverID)
	index := slices.IndexFunc(actions, func(a novaAction) bool { return a.Name == name || slices.Contains(supersededBy, a.Name) })
	if err != nil || index < 0 || actions[index].Name != name {
		return "", err
	}
	return d.describeFailure(ctx, serverID, actions[index]), nil
}

// listActions returns the first page of the server's action log, newest first.
func (d *Driver) listActions(ctx context.Context, serverID string) ([]novaAction, error) {
	return getResource[[]novaAction](ctx, d.nova, joinPath("servers", serverID, "os-instance-actions"), "instanceActions")
}

// describeFailure returns "" for an action that has succeeded or is in progress.
func (d *Driver) describeFailure(ctx context.Context, serverID string, action novaAction) string {
	if action.Message == "" {
		return ""
	}
	description := fmt.Sprintf("Nova's action %s (%s) failed", action.Name, action.RequestID)
	// The list has already established the failure, so an error here only omits the event.
	detailed, _ := getResource[novaAction](ctx, d.nova, joinPath("servers", serverID, "os-instance-actions", action.RequestID), "instanceAction")
	if index := slices.IndexFunc(detailed.Events, func(e novaEvent) bool { return e.Result == "Error" }); index >= 0 {
		event := detailed.Events[index]
		description += " in " + event.Name
		if event.Details != "" {
			return description + ": " + strings.TrimRight(cloud.SanitizeText(event.Details), ". ")
		}
	}
	return fmt.Sprintf("%s, and an administrator can read the cause with `openstack server event show %s %s`", description, serverID, action.RequestID)
}
