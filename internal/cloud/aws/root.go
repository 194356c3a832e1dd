package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sanitize"
)

const maxClientTokenLength = 64

// ReimageServer implements cloud.Reimager. A rollback deletes the new root volume, as the rollback of a launch does.
func (d *Driver) ReimageServer(ctx context.Context, spec cloud.RootSpec) (*cloud.RootTask, error) {
	if spec.Rollback {
		if err := d.checkHasRoot(ctx, spec); err != nil {
			return nil, err
		}
	}
	request := newRootTaskInput(spec)
	if id := cloud.RequestID(ctx); id != "" {
		request.ClientToken = new(apiclient.HashParts(maxClientTokenLength, id))
	}
	out, err := d.ec2.CreateReplaceRootVolumeTask(ctx, request)
	if err != nil {
		return nil, classifyError(err)
	}
	id := orZero(orZero(out.ReplaceRootVolumeTask).ReplaceRootVolumeTaskId)
	if id == "" {
		return nil, fault.Errorf(fault.Unavailable, "the response to CreateReplaceRootVolumeTask for %s has no task ID", spec.Server)
	}
	return &cloud.RootTask{ID: id, Rollback: spec.Rollback, AcceptedAt: time.Now()}, nil
}

func newRootTaskInput(spec cloud.RootSpec) *ec2.CreateReplaceRootVolumeTaskInput {
	request := &ec2.CreateReplaceRootVolumeTaskInput{InstanceId: &spec.Server, ImageId: &spec.Image, DeleteReplacedRootVolume: &spec.Rollback}
	if spec.Rollback {
		request.ImageId, request.VolumeId = nil, &spec.Old.Volume
	}
	return request
}

// checkHasRoot fails if a task has left the server with no root volume, because EC2
// does not document that another task works in that state.
func (d *Driver) checkHasRoot(ctx context.Context, spec cloud.RootSpec) error {
	if state, err := d.GetRootState(ctx, spec); err != nil || state != cloud.RootBroken {
		return err
	}
	return fault.Errorf(fault.Conflict, "EC2 has left %s with no root volume; reattach the old one, which requires a stop and so erases any instance store, with `%s`",
		spec.Server, formatReattachCommands(d.settings.Region, spec))
}

func formatReattachCommands(region string, spec cloud.RootSpec) string {
	// These two come from the server's tags, which anyone with access to the cloud can write.
	volume, device := sanitize.QuoteShell(spec.Old.Volume), sanitize.QuoteShell(spec.Old.Device)
	commands := []string{
		"stop-instances --instance-ids " + spec.Server,
		"wait instance-stopped --instance-ids " + spec.Server,
		fmt.Sprintf("attach-volume --instance-id %s --volume-id %s --device %s", spec.Server, volume, device),
		"wait volume-in-use --volume-ids " + volume,
		"start-instances --instance-ids " + spec.Server,
	}
	return strings.Join(cloud.MapSlice(commands, func(command string) string { return "aws ec2 " + command + " --region " + region }), " && ")
}

// GetRootState implements cloud.Reimager. It reads the instance's root volume tasks
// first, because the instance does not show one in progress.
func (d *Driver) GetRootState(ctx context.Context, spec cloud.RootSpec) (cloud.RootState, error) {
	tasks, err := d.listRootTasks(ctx, spec.Server)
	if err != nil {
		return cloud.RootChanging, err
	}
	if slices.ContainsFunc(tasks, isInProgress) {
		return cloud.RootChanging, nil
	}
	i, err := d.getInstance(ctx, spec.Server)
	if err != nil || readsLagLastTask(spec, tasks, toServer(i), time.Now()) {
		return cloud.RootChanging, err
	}
	return toRootState(toServer(i), spec), nil
}

func toRootState(server cloud.Server, spec cloud.RootSpec) cloud.RootState {
	switch root, has := server.Root(); {
	case !has:
		return cloud.RootBroken
	case root.Volume == spec.Old.Volume:
		return cloud.RootOld
	}
	return cloud.RootNew
}
