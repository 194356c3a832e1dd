package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

func isPrimary(nic types.InstanceNetworkInterface) bool {
	attachment := orZero(nic.Attachment)
	return orZero(attachment.DeviceIndex) == 0 && orZero(attachment.NetworkCardIndex) == 0
}

func getPrimaryInterface(i types.Instance) (primary types.InstanceNetworkInterface) {
	if n := slices.IndexFunc(i.NetworkInterfaces, isPrimary); n >= 0 {
		primary = i.NetworkInterfaces[n]
	}
	return primary
}

func isEFA(nic types.InstanceNetworkInterface) bool {
	return strings.HasPrefix(orZero(nic.InterfaceType), "efa")
}

func usesENAExpress(nic types.InstanceNetworkInterface) bool {
	return orZero(orZero(orZero(nic.Attachment).EnaSrdSpecification).EnaSrdEnabled)
}

// unmovableInterfaceKinds describes the interfaces that cannot be detached from or attached to a running instance.
const unmovableInterfaceKinds = "an EFA, a trunk, managed by a service or on a secondary network card"

// listSecondaryInterfaces returns the interfaces that can move, in the order of their indexes, and the IDs of the others.
func listSecondaryInterfaces(i types.Instance) (movable []cloud.Interface, unmovableIDs []string) {
	for _, nic := range i.NetworkInterfaces {
		id, attachment := orZero(nic.NetworkInterfaceId), orZero(nic.Attachment)
		switch {
		case isPrimary(nic), attachment.Status == types.AttachmentStatusDetached:
		case cmp.Or(orZero(nic.InterfaceType), "interface") != "interface", orZero(attachment.NetworkCardIndex) > 0, orZero(orZero(nic.Operator).Managed):
			unmovableIDs = append(unmovableIDs, id)
		default:
			movable = append(movable, cloud.Interface{ID: id, Index: int(orZero(attachment.DeviceIndex)), DeleteWithServer: orZero(attachment.DeleteOnTermination)})
		}
	}
	slices.SortFunc(movable, func(x, y cloud.Interface) int { return x.Index - y.Index })
	return movable, unmovableIDs
}

func (d *Driver) describeInterfaces(ctx context.Context, filters ...types.Filter) ([]types.NetworkInterface, error) {
	pages := ec2.NewDescribeNetworkInterfacesPaginator(d.ec2, &ec2.DescribeNetworkInterfacesInput{Filters: filters})
	return readAllPages(ctx, pages, func(page *ec2.DescribeNetworkInterfacesOutput) []types.NetworkInterface {
		return page.NetworkInterfaces
	})
}

func (d *Driver) describeInterfaceAttachment(ctx context.Context, id string) (types.NetworkInterfaceAttachment, error) {
	out, err := d.ec2.DescribeNetworkInterfaces(ctx, &ec2.DescribeNetworkInterfacesInput{NetworkInterfaceIds: []string{id}})
	if err != nil || len(out.NetworkInterfaces) == 0 {
		return types.NetworkInterfaceAttachment{}, cmp.Or(classifyError(err), fault.Errorf(fault.NotFound, "network interface %s does not exist", id))
	}
	return orZero(out.NetworkInterfaces[0].Attachment), nil
}

// GetInterfaceAttachment implements cloud.InterfaceMover.
func (d *Driver) GetInterfaceAttachment(ctx context.Context, nic cloud.Interface) (cloud.Attachment, error) {
	attachment, err := d.describeInterfaceAttachment(ctx, nic.ID)
	state, present := toAttachmentState(string(attachment.Status))
	if !present || attachment.InstanceId == nil {
		return cloud.Attachment{}, err
	}
	return cloud.Attachment{Server: *attachment.InstanceId, State: state}, err
}

// AttachInterface implements cloud.InterfaceMover. If the server has another interface at nic.Index, as a standby may, it uses the next free index.
func (d *Driver) AttachInterface(ctx context.Context, nic cloud.Interface, serverID string) error {
	_, err := d.ec2.AttachNetworkInterface(ctx, newAttachInterfaceInput(nic, serverID))
	if !isIndexTaken(err) {
		return d.classifyForServer(ctx, serverID, err)
	}
	i, err := d.getInstance(ctx, serverID)
	if err != nil {
		// The request itself was rejected, so the read's error must not make its outcome unknown.
		return fault.Errorf(fault.Busy, "device index %d of server %s is taken, and the read of its interfaces failed: %v", nic.Index, serverID, err)
	}
	for slices.ContainsFunc(i.NetworkInterfaces, func(other types.InstanceNetworkInterface) bool {
		return int(orZero(orZero(other.Attachment).DeviceIndex)) == nic.Index
	}) {
		nic.Index++
	}
	if _, err = d.ec2.AttachNetworkInterface(ctx, newAttachInterfaceInput(nic, serverID)); isIndexTaken(err) {
		return fault.Errorf(fault.Busy, "device index %d of server %s is taken by an interface that reads do not show yet", nic.Index, serverID)
	}
	return d.classifyForServer(ctx, serverID, err)
}

func isIndexTaken(err error) bool {
	return hasCode(err, "InvalidParameterValue") && strings.Contains(err.Error(), "already has an interface attached at device index")
}

func newAttachInterfaceInput(nic cloud.Interface, serverID string) *ec2.AttachNetworkInterfaceInput {
	return &ec2.AttachNetworkInterfaceInput{NetworkInterfaceId: &nic.ID, InstanceId: &serverID, DeviceIndex: new(int32(nic.Index))}
}

// DetachInterface implements cloud.InterfaceMover. The request names the attachment's ID,
// so that a delayed duplicate cannot end a later attachment.
func (d *Driver) DetachInterface(ctx context.Context, nic cloud.Interface, serverID string) error {
	attachment, err := d.describeInterfaceAttachment(ctx, nic.ID)
	if err != nil || orZero(attachment.InstanceId) != serverID {
		return cmp.Or(err, fault.Errorf(fault.Busy, "network interface %s is not attached to server %s", nic.ID, serverID))
	}
	_, err = d.ec2.DetachNetworkInterface(ctx, &ec2.DetachNetworkInterfaceInput{AttachmentId: attachment.AttachmentId})
	return classifyError(err)
}

// SetInterfaceDeleteFlag implements cloud.InterfaceMover.
func (d *Driver) SetInterfaceDeleteFlag(ctx context.Context, nic cloud.Interface) error {
	attachment, err := d.describeInterfaceAttachment(ctx, nic.ID)
	if err != nil || attachment.AttachmentId == nil {
		return cmp.Or(err, fault.Errorf(fault.Busy, "the interface %s is not attached", nic.ID))
	}
	_, err = d.ec2.ModifyNetworkInterfaceAttribute(ctx, newInterfaceDeleteFlagInput(nic, attachment))
	return classifyError(err)
}

func newInterfaceDeleteFlagInput(nic cloud.Interface, attachment types.NetworkInterfaceAttachment) *ec2.ModifyNetworkInterfaceAttributeInput {
	return &ec2.ModifyNetworkInterfaceAttributeInput{
		NetworkInterfaceId: &nic.ID, Attachment: &types.NetworkInterfaceAttachmentChanges{AttachmentId: attachment.AttachmentId, DeleteOnTermination: new(true)},
	}
}
