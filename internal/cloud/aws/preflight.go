package aws

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/smithy-go"

	"github.com/berth/berth/internal/cloud"
)

// checkTimeout bounds all the checks of one call, which get no response from KMS or Service Quotas in a network that reaches only EC2.
const checkTimeout = 3 * time.Second

// dryRun is the value of DryRun in every check.
var dryRun = new(true)

// permissionChecks runs the checks of one call of CheckPermissions concurrently, and collects their findings.
type permissionChecks struct {
	*Driver
	// subjects are the instances that the calls are about. They are set once subjectsRead is closed.
	subjects     []types.Instance
	subjectsRead chan struct{}
	running      sync.WaitGroup
	// started has the keys of the checks that several calls share.
	started sync.Map

	mu       sync.Mutex
	findings []cloud.Finding
}

// CheckPermissions implements cloud.PreflightChecker. A dry run needs resources that exist, so a call for the future server checks only its reads.
func (d *Driver) CheckPermissions(ctx context.Context, calls []cloud.Call) []cloud.Finding {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	c := &permissionChecks{Driver: d, subjectsRead: make(chan struct{})}
	c.running.Go(func() { c.readSubjects(ctx, calls) })
	c.running.Go(func() { c.checkVolumeKeys(ctx, calls) })
	for _, call := range calls {
		c.checkReads(ctx, call)
		c.running.Go(func() { c.checkChange(ctx, call) })
	}
	c.running.Wait()
	slices.SortFunc(c.findings, func(a, b cloud.Finding) int {
		return cmp.Or(cmp.Compare(a.Feature, b.Feature), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Related, b.Related))
	})
	return slices.Compact(c.findings)
}

// readSubjects reads the instances of all calls in one request.
func (c *permissionChecks) readSubjects(ctx context.Context, calls []cloud.Call) {
	defer close(c.subjectsRead)
	ids := cloud.MapSlice(calls, func(call cloud.Call) string { return cmp.Or(orZero(call.Launch).SourceServerID, call.Server) })
	// A read that fails leaves the checks that need an instance inconclusive.
	c.subjects, _ = c.instances.GetMany(ctx, cloud.FilterSlice(ids, func(id string) bool { return id != "" }))
}

// getSubject waits for readSubjects.
func (c *permissionChecks) getSubject(serverID string) (_ types.Instance, exists bool) {
	<-c.subjectsRead
	if index := slices.IndexFunc(c.subjects, func(i types.Instance) bool { return orZero(i.InstanceId) == serverID && !isTerminated(i) }); index >= 0 {
		return c.subjects[index], true
	}
	return types.Instance{}, false
}

func (c *permissionChecks) addFinding(finding cloud.Finding) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.findings = append(c.findings, finding)
}

// startOnce starts the check, unless one with the same key has been started.
func (c *permissionChecks) startOnce(key string, check func()) {
	if _, isStarted := c.started.LoadOrStore(key, true); !isStarted {
		c.running.Go(check)
	}
}

// deniedActionPattern captures the permission and the resource that a denial names. They
// differ from the request's own for iam:PassRole, ec2:CreateTags and a licence configuration.
var deniedActionPattern = regexp.MustCompile(`not authorized to perform: ([\w-]+:\w+)(?: on resource: (arn:\S*[^\s.]))?`)

// reportIfDenied adds a finding if err is IAM's denial. Any other result, including a validation error, is inconclusive.
func (c *permissionChecks) reportIfDenied(resource string, err error) {
	operation, _ := errors.AsType[*smithy.OperationError](err)
	if !isDenial(err) || operation == nil {
		return
	}
	finding := cloud.Finding{Code: cloud.PermissionMissing, Resource: resource, Feature: "ec2:" + operation.OperationName}
	if operation.ServiceID == elb.ServiceID {
		finding.Feature = "elasticloadbalancing:" + operation.OperationName
	}
	if match := deniedActionPattern.FindStringSubmatch(err.Error()); match != nil {
		finding.Feature, finding.Resource = match[1], cmp.Or(match[2], resource)
	}
	c.addFinding(finding)
}

func isDenial(err error) bool {
	return hasCode(err, "UnauthorizedOperation") || hasCode(err, "AccessDenied")
}

// dropOutput returns the error of one of the SDK's calls.
func dropOutput[Output any](_ Output, err error) error { return err }

// startRead starts the dry run of a read, once for all calls. IAM allows EC2's reads only on all resources.
func startRead[Input, Output any](
	ctx context.Context, c *permissionChecks, action string, read func(context.Context, *Input, ...func(*ec2.Options)) (Output, error), input *Input,
) {
	c.startOnce(action, func() { c.reportIfDenied("*", dropOutput(read(markAsCheck(ctx, c.Driver, input), input))) })
}

// checkReads checks the reads that a method needs and that no preview has made.
func (c *permissionChecks) checkReads(ctx context.Context, call cloud.Call) {
	switch call.Method {
	case cloud.CreateSnapshot, cloud.CreateSnapshotSet, cloud.SetSnapshotExpiry:
		startRead(ctx, c, "DescribeSnapshots", c.ec2.DescribeSnapshots, &ec2.DescribeSnapshotsInput{DryRun: dryRun, OwnerIds: []string{"self"}})
	case cloud.LaunchServer:
		startRead(ctx, c, "DescribeNetworkInterfaces", c.ec2.DescribeNetworkInterfaces, &ec2.DescribeNetworkInterfacesInput{DryRun: dryRun})
	case cloud.ReimageServer:
		startRead(ctx, c, "DescribeReplaceRootVolumeTasks", c.ec2.DescribeReplaceRootVolumeTasks, &ec2.DescribeReplaceRootVolumeTasksInput{DryRun: dryRun})
	case cloud.RegisterTarget:
		// Elastic Load Balancing makes these reads with the caller's permissions.
		startRead(ctx, c, "DescribeInternetGateways", c.ec2.DescribeInternetGateways, &ec2.DescribeInternetGatewaysInput{DryRun: dryRun})
		startRead(ctx, c, "DescribeSubnets", c.ec2.DescribeSubnets, &ec2.DescribeSubnetsInput{DryRun: dryRun})
		startRead(ctx, c, "DescribeVpcs", c.ec2.DescribeVpcs, &ec2.DescribeVpcsInput{DryRun: dryRun})
	}
}

func (c *permissionChecks) checkChange(ctx context.Context, call cloud.Call) {
	if call.Launch != nil {
		c.checkLaunch(ctx, *call.Launch)
		return
	}
	if call.Copy != nil {
		c.checkCopy(ctx, *call.Copy)
		return
	}
	ctx = markAsCheck(ctx, c.Driver, call)
	switch {
	case call.Membership != nil:
		c.startOnce(string(call.Method)+call.Membership.Group, func() { c.reportIfDenied(call.Membership.Group, c.tryTargetChange(ctx, call)) })
	case call.Volume != "" && slices.Contains([]cloud.Method{cloud.DeleteVolume, cloud.ModifyVolume, cloud.SetVolumeTags}, call.Method):
		c.reportIfDenied(call.Volume, c.tryStorageChange(ctx, call))
	case call.Server == "":
	case call.Method == cloud.CreateSnapshotSet:
		c.checkSnapshotSet(ctx, call)
	case call.Address != nil:
		c.checkAddressMove(ctx, *call.Address, call.Server)
	case call.Interface != nil:
		c.reportIfDenied(call.Interface.ID, c.tryInterfaceChange(ctx, call))
	case call.Volume != "":
		c.reportIfDenied(call.Volume, c.tryVolumeChange(ctx, call))
	default:
		c.reportIfDenied(call.Server, c.tryServerChange(ctx, call))
	}
}

func (c *permissionChecks) tryServerChange(ctx context.Context, call cloud.Call) error {
	ids := []string{call.Server}
	// A policy can limit the keys, and every key of berth's has this prefix.
	key := new(cloud.TagPrefix + "record")
	switch call.Method {
	case cloud.SetTags:
		return dropOutput(c.ec2.CreateTags(ctx, &ec2.CreateTagsInput{DryRun: dryRun, Resources: ids, Tags: []types.Tag{{Key: key, Value: new("")}}}))
	case cloud.RemoveTags:
		return dropOutput(c.ec2.DeleteTags(ctx, &ec2.DeleteTagsInput{DryRun: dryRun, Resources: ids, Tags: []types.Tag{{Key: key}}}))
	case cloud.StartServer:
		if i, exists := c.getSubject(call.Server); exists {
			ctx = markAsCheck(ctx, c.Driver, getStartSubject(i))
		}
		return dropOutput(c.ec2.StartInstances(ctx, &ec2.StartInstancesInput{DryRun: dryRun, InstanceIds: ids}))
	case cloud.StopServer:
		return dropOutput(c.ec2.StopInstances(ctx, &ec2.StopInstancesInput{DryRun: dryRun, InstanceIds: ids}))
	case cloud.FenceServer:
		request := newFenceInput(call.Server)
		request.DryRun = dryRun
		return dropOutput(c.ec2.StopInstances(ctx, request))
	case cloud.DeleteServer:
		return dropOutput(c.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{DryRun: dryRun, InstanceIds: ids}))
	case cloud.ProtectServer:
		return c.tryModifyInstance(ctx, newProtectInput(call.Server))
	case cloud.ResizeServer:
		return c.tryModifyInstance(ctx, newResizeInput(call.Server, call.Type))
	case cloud.ReimageServer:
		request := newRootTaskInput(*call.Root)
		request.DryRun = dryRun
		return dropOutput(c.ec2.CreateReplaceRootVolumeTask(ctx, request))
	}
	return nil
}

func (c *permissionChecks) tryModifyInstance(ctx context.Context, request *ec2.ModifyInstanceAttributeInput) error {
	request.DryRun = dryRun
	return dropOutput(c.ec2.ModifyInstanceAttribute(ctx, request))
}

func (c *permissionChecks) tryVolumeChange(ctx context.Context, call cloud.Call) error {
	switch call.Method {
	case cloud.AttachVolume:
		device := cmp.Or(call.Device, preferredDevices[0])
		return dropOutput(c.ec2.AttachVolume(ctx, &ec2.AttachVolumeInput{DryRun: dryRun, InstanceId: &call.Server, VolumeId: &call.Volume, Device: &device}))
	case cloud.DetachVolume:
		return dropOutput(c.ec2.DetachVolume(ctx, &ec2.DetachVolumeInput{DryRun: dryRun, InstanceId: &call.Server, VolumeId: &call.Volume}))
	case cloud.SetDeleteFlag:
		return c.tryModifyInstance(ctx, newDeleteFlagInput(cloud.Attachment{Server: call.Server, Volume: call.Volume, Device: call.Device, DeleteWithServer: true}))
	case cloud.CreateSnapshot:
		request := newSnapshotInput(cloud.SnapshotSpec{Server: call.Server, Volume: call.Volume})
		request.DryRun = dryRun
		return dropOutput(c.ec2.CreateSnapshot(ctx, request))
	}
	return nil
}

func (c *permissionChecks) tryInterfaceChange(ctx context.Context, call cloud.Call) error {
	if call.Method == cloud.AttachInterface {
		request := newAttachInterfaceInput(*call.Interface, call.Server)
		request.DryRun = dryRun
		return dropOutput(c.ec2.AttachNetworkInterface(ctx, request))
	}
	attachment, _ := c.describeInterfaceAttachment(ctx, call.Interface.ID) // After a failure, the check is inconclusive.
	switch {
	case attachment.AttachmentId == nil:
		return nil
	case call.Method == cloud.DetachInterface:
		return dropOutput(c.ec2.DetachNetworkInterface(ctx, &ec2.DetachNetworkInterfaceInput{DryRun: dryRun, AttachmentId: attachment.AttachmentId}))
	}
	return c.tryModifyInterface(ctx, newInterfaceDeleteFlagInput(*call.Interface, attachment))
}

func (c *permissionChecks) tryModifyInterface(ctx context.Context, request *ec2.ModifyNetworkInterfaceAttributeInput) error {
	request.DryRun = dryRun
	return dropOutput(c.ec2.ModifyNetworkInterfaceAttribute(ctx, request))
}

// tryTargetChange sends the request with no target, because Elastic Load Balancing has no dry run. It can then change nothing.
func (c *permissionChecks) tryTargetChange(ctx context.Context, call cloud.Call) error {
	noTargets := []elbtypes.TargetDescription{}
	if call.Method == cloud.RegisterTarget {
		return dropOutput(c.elb.RegisterTargets(ctx, &elb.RegisterTargetsInput{TargetGroupArn: &call.Membership.Group, Targets: noTargets}))
	}
	return dropOutput(c.elb.DeregisterTargets(ctx, &elb.DeregisterTargetsInput{TargetGroupArn: &call.Membership.Group, Targets: noTargets}))
}

// checkAddressMove checks nothing for a secondary address, because the actions that assign one have no dry run.
func (c *permissionChecks) checkAddressMove(ctx context.Context, address cloud.Address, serverID string) {
	switch target, exists := c.getSubject(serverID); {
	case !exists:
	case address.Kind == cloud.Route:
		request := newReplaceRouteInput(address, target)
		request.DryRun = dryRun
		c.reportIfDenied(*request.RouteTableId, dropOutput(c.ec2.ReplaceRoute(ctx, request)))
		if string(address.Details) == forwardingRouteDetails {
			c.reportIfDenied(orZero(request.NetworkInterfaceId), c.tryModifyInterface(ctx, newForwardingInput(target)))
		}
	case address.Kind == cloud.PublicAddress:
		request := newAssociateInput(address, target)
		request.DryRun = dryRun
		c.reportIfDenied(address.ID, dropOutput(c.ec2.AssociateAddress(ctx, request)))
	}
}

// checkLaunch tries the request that LaunchServer would send. The changes of the new primary
// interface are tried on the old one, which has the same subnet, security groups and tags.
func (c *permissionChecks) checkLaunch(ctx context.Context, spec cloud.LaunchSpec) {
	source, exists := c.getSubject(spec.SourceServerID)
	if !exists {
		return
	}
	b, err := c.prepareLaunch(ctx, source, spec)
	if err != nil {
		return
	}
	c.running.Go(func() { c.checkLaunchKeys(ctx, b) })
	interfaceID := orZero(getPrimaryInterface(b.old).NetworkInterfaceId)
	checkInterfaceChange := func(request *ec2.ModifyNetworkInterfaceAttributeInput) {
		c.running.Go(func() {
			c.reportIfDenied(interfaceID, c.tryModifyInterface(markAsCheck(ctx, c.Driver, request), request))
		})
	}
	if forwardsTraffic(b.old) {
		checkInterfaceChange(newForwardingInput(b.old))
	}
	if b.needsTemporaryAddress() {
		checkInterfaceChange(newAutoAssignOffInput(b.old))
	}
	request := b.request
	request.DryRun, request.ClientToken = dryRun, nil
	c.reportIfDenied("", dropOutput(c.runInstances(markAsCheck(ctx, c.Driver, getLaunchSubject(request)), b, request)))
}
