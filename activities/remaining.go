package activities

import (
	"context"
	"slices"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

// RemainingQuery asks what an operation has left that has neither finished nor rolled back.
type RemainingQuery struct {
	Scope
	Baselines []plan.Baseline `json:"baselines"`
	// NewServer and NewRoot are the IDs of the server and the root volume that the operation has created, or empty.
	NewServer string `json:"new_server,omitempty"`
	NewRoot   string `json:"new_root,omitempty"`
}

// ListRemainingResources returns the servers and volumes that differ from the baselines. If the cloud cannot be read, it returns
// those that the operation has created and no error, because retries would delay the end of an operation that has been aborted.
func (a *Activities) ListRemainingResources(ctx context.Context, in RemainingQuery) ([]*api.RemainingResource, error) {
	ctx, cancel := context.WithTimeout(ctx, a.Timing.Call/2)
	defer cancel()
	if remaining, err := a.readRemainingResources(ctx, in); err == nil {
		return remaining, nil
	}
	created := []*api.RemainingResource{
		{Kind: api.ResourceServer, Id: in.NewServer, State: api.ResourceCreated},
		{Kind: api.ResourceVolume, Id: in.NewRoot, State: api.ResourceCreated},
	}
	return cloud.FilterSlice(created, func(resource *api.RemainingResource) bool { return resource.GetId() != "" }), nil
}

func (a *Activities) readRemainingResources(ctx context.Context, in RemainingQuery) (remaining []*api.RemainingResource, err error) {
	driver, err := a.Clouds.GetDriver(ctx, in.Cloud)
	if err != nil {
		return nil, err
	}
	baselines, volumeStates := in.Baselines, map[string]string{}
	if in.NewServer != "" {
		baselines = append(slices.Clone(baselines), plan.Baseline{Server: in.NewServer})
	}
	var volumeIDs []string
	for _, baseline := range baselines {
		volumeIDs = slices.Concat(volumeIDs, baseline.Attached, baseline.Detached)
	}
	for _, baseline := range baselines {
		server, err := getServer(ctx, driver, baseline.Server)
		switch {
		case err != nil:
			return nil, err
		case server.ID == in.NewServer && !server.IsDeleted():
			remaining = append(remaining, &api.RemainingResource{Kind: api.ResourceServer, Id: server.ID, State: api.ResourceCreated})
		case baseline.IsRunning && server.State == cloud.Stopped:
			remaining = append(remaining, &api.RemainingResource{Kind: api.ResourceServer, Id: server.ID, State: api.ResourceStopped})
		}
		recordVolumeStates(volumeStates, volumeIDs, baseline, server)
	}
	if in.NewRoot != "" {
		volumeIDs, volumeStates[in.NewRoot] = append(volumeIDs, in.NewRoot), api.ResourceCreated
	}
	if len(volumeStates) == 0 {
		return remaining, nil
	}
	// A destroy or a rollback may have deleted some of them.
	volumes, err := getExistingVolumes(ctx, driver, sortUniqueIDs(volumeIDs))
	for _, volume := range volumes {
		if state := volumeStates[volume.ID]; state != "" {
			remaining = append(remaining, &api.RemainingResource{Kind: api.ResourceVolume, Id: volume.ID, State: state})
		}
	}
	return remaining, err
}

// recordVolumeStates adds the volumes that server has gained or lost to states. A volume that has moved between two servers counts as attached.
func recordVolumeStates(states map[string]string, volumeIDs []string, baseline plan.Baseline, server cloud.Server) {
	for _, id := range volumeIDs {
		_, isAttached := server.FindAttachment(id)
		if wasAttached := slices.Contains(baseline.Attached, id); isAttached && !wasAttached {
			states[id] = api.ResourceAttached
		} else if !isAttached && wasAttached && states[id] == "" {
			states[id] = api.ResourceDetached
		}
	}
}
