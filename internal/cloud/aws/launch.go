package aws

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
)

// LaunchServer implements cloud.Launcher. EC2 cannot launch with existing volumes.
func (d *Driver) LaunchServer(ctx context.Context, spec cloud.LaunchSpec) (string, error) {
	source, err := d.getInstance(ctx, spec.SourceServerID)
	if err != nil {
		return "", err
	}
	b, err := d.prepareLaunch(ctx, source, spec)
	if err != nil {
		return "", err
	}
	if err := spec.Validator.Validate(b.preview); err != nil {
		return "", err
	}
	out, err := d.runInstances(ctx, b, b.request)
	launched := orZero(out).Instances
	if hasCode(err, "IdempotentParameterMismatch") {
		// An earlier attempt with this token succeeded, and someone has edited the source server since, so that the parameters differ.
		if earlier, _ := d.describeAllInstances(ctx, newFilter("client-token", spec.Token)); len(earlier) > 0 {
			launched, err = earlier, nil
		}
	}
	if err != nil {
		return "", redactSecrets(classifyError(err), b.request, spec)
	}
	if len(launched) == 0 {
		return "", fault.Errorf(fault.Unavailable, "the response to RunInstances names no instance")
	}
	server := toServer(launched[0])
	if isTerminated(launched[0]) || server.State == cloud.Deleting {
		return "", fault.Errorf(fault.Conflict, "the client token of this launch has already created %s, which is now %s", server.ID, server.Detail)
	}
	return server.ID, nil
}

// runInstances sends the request. Many organisations' policies forbid auto-assigned public
// addresses, so after a denial it sends the request again without the temporary one.
func (d *Driver) runInstances(ctx context.Context, b *launchBuilder, request ec2.RunInstancesInput) (*ec2.RunInstancesOutput, error) {
	out, err := d.ec2.RunInstances(ctx, &request)
	if !isDenial(err) || !b.needsTemporaryAddress() {
		return out, err
	}
	request.NetworkInterfaces = slices.Clone(request.NetworkInterfaces)
	request.NetworkInterfaces[0].AssociatePublicIpAddress = b.assignsPublicIP
	return d.ec2.RunInstances(ctx, &request)
}

// FinishLaunch implements cloud.StagedLauncher. It turns the source/destination check off, for which RunInstances has no parameter.
func (d *Driver) FinishLaunch(ctx context.Context, serverID string, spec cloud.LaunchSpec) error {
	failure := fault.From(d.copySourceDestinationCheck(ctx, spec.SourceServerID, serverID))
	if failure == nil {
		return nil
	}
	// The instance exists, so a rollback must look for it even if reads do not list it yet.
	return &fault.Error{Code: failure.Code, Outcome: fault.Applied, Message: failure.Message}
}

func (d *Driver) copySourceDestinationCheck(ctx context.Context, sourceID, serverID string) error {
	sources, err := d.instances.GetMany(ctx, []string{sourceID})
	if err != nil || !slices.ContainsFunc(sources, forwardsTraffic) {
		return classifyError(err)
	}
	switch launched, err := d.instances.GetMany(ctx, []string{serverID}); {
	case err != nil:
		return classifyError(err)
	case len(launched) == 0:
	case isTerminated(launched[0]) || toServer(launched[0]).IsDeleted():
		return nil // The wait for the launch reports EC2's reason.
	case getPrimaryInterface(launched[0]).NetworkInterfaceId != nil:
		_, err = d.ec2.ModifyNetworkInterfaceAttribute(ctx, newForwardingInput(launched[0]))
		if err = classifyError(err); fault.CodeOf(err) != fault.NotFound {
			return err
		}
	}
	return fault.Errorf(fault.Busy, "the primary interface of the new server %s is not yet known throughout EC2", serverID)
}

func newForwardingInput(i types.Instance) *ec2.ModifyNetworkInterfaceAttributeInput {
	return &ec2.ModifyNetworkInterfaceAttributeInput{
		NetworkInterfaceId: getPrimaryInterface(i).NetworkInterfaceId, SourceDestCheck: &types.AttributeBooleanValue{Value: new(false)},
	}
}

// redactSecrets removes the user data and tag values that EC2 may quote when it rejects a launch.
func redactSecrets(err error, request ec2.RunInstancesInput, spec cloud.LaunchSpec) error {
	secrets := append(slices.Collect(maps.Values(spec.Metadata)), orZero(request.UserData), string(spec.UserData))
	for _, specification := range request.TagSpecifications {
		secrets = slices.AppendSeq(secrets, maps.Values(selectUserTags(specification.Tags)))
	}
	return fault.New(fault.CodeOf(err), apiclient.RedactSecrets(err.Error(), secrets))
}
