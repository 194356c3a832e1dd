package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
)

// instanceLifecycle holds the reads that decide whether one instance can be stopped or deleted.
type instanceLifecycle struct {
	instance                       types.Instance
	machine                        instanceType
	spot                           types.SpotInstanceRequest
	stopProtected, deleteProtected bool
}

// GetLifecycleConstraints implements cloud.Driver.
func (d *Driver) GetLifecycleConstraints(ctx context.Context, server cloud.Server) (cloud.LifecycleConstraints, error) {
	e, err := d.readLifecycle(ctx, server)
	if err != nil {
		return cloud.LifecycleConstraints{}, err
	}
	constraints := cloud.LifecycleConstraints{Protected: e.deleteProtected, Findings: slices.Concat(e.listControllers(), e.listRestrictions())}
	// A stopped server has already lost what a stop releases. Either read may be stale, so both must show it stopped.
	if state, _ := toServerState(e.instance); state != cloud.Stopped || server.State != cloud.Stopped {
		constraints.ReleasesCapacity = orZero(e.instance.CapacityReservationId) == ""
		constraints.Findings = append(constraints.Findings, e.listStopLosses()...)
	}
	for index := range constraints.Findings {
		constraints.Findings[index].Resource = server.ID
	}
	return constraints, nil
}

func (d *Driver) readLifecycle(ctx context.Context, server cloud.Server) (e instanceLifecycle, err error) {
	err = cloud.RunParallel(
		func() (err error) {
			if e.instance, err = d.getInstance(ctx, server.ID); err == nil {
				e.spot, err = d.getSpotRequest(ctx, orZero(e.instance.SpotInstanceRequestId))
			}
			return err
		},
		func() (err error) { e.machine, err = d.getInstanceType(ctx, server.Type); return err },
		func() error {
			out, err := d.getInstanceAttribute(ctx, server.ID, types.InstanceAttributeNameDisableApiStop)
			e.stopProtected = orZero(orZero(out.DisableApiStop).Value)
			return err
		},
		func() error {
			out, err := d.getInstanceAttribute(ctx, server.ID, types.InstanceAttributeNameDisableApiTermination)
			e.deleteProtected = orZero(orZero(out.DisableApiTermination).Value)
			return err
		},
	)
	return e, err
}

func (d *Driver) getSpotRequest(ctx context.Context, id string) (types.SpotInstanceRequest, error) {
	if id == "" {
		return types.SpotInstanceRequest{}, nil
	}
	out, err := d.ec2.DescribeSpotInstanceRequests(ctx,
		&ec2.DescribeSpotInstanceRequestsInput{Filters: []types.Filter{newFilter("spot-instance-request-id", id)}})
	if err != nil || len(out.SpotInstanceRequests) == 0 {
		return types.SpotInstanceRequest{}, classifyError(err)
	}
	return out.SpotInstanceRequests[0], nil
}

// listControllers reports the services that would react to a stop or a delete.
func (e instanceLifecycle) listControllers() (findings []cloud.Finding) {
	if group := getTagValue(e.instance.Tags, "aws:autoscaling:groupName"); group != "" {
		findings = append(findings, cloud.Finding{Code: cloud.AutoScalingGroupMember, Related: group, Command: "aws autoscaling detach-instances"})
	}
	fleet := cmp.Or(getTagValue(e.instance.Tags, "aws:ec2spot:fleet-request-id"), getTagValue(e.instance.Tags, "aws:ec2:fleet-id"))
	if fleet != "" && e.isSpot() {
		findings = append(findings, cloud.Finding{Code: cloud.SpotFleetMember, Related: fleet})
	}
	if operator := orZero(e.instance.Operator); orZero(operator.Managed) {
		findings = append(findings, cloud.Finding{Code: cloud.ManagedByService, Related: orZero(operator.Principal)})
	}
	return findings
}

// listRestrictions reports the instance's own settings that prevent a stop or a delete.
func (e instanceLifecycle) listRestrictions() (findings []cloud.Finding) {
	command := "aws ec2 modify-instance-attribute --instance-id " + orZero(e.instance.InstanceId)
	if e.deleteProtected {
		findings = append(findings, cloud.Finding{Code: cloud.DeleteProtected, Feature: "termination protection", Command: command + " --no-disable-api-termination"})
	}
	if e.stopProtected {
		findings = append(findings, cloud.Finding{Code: cloud.StopProtected, Feature: "stop protection", Command: command + " --no-disable-api-stop"})
	}
	if e.instance.RootDeviceType == types.DeviceTypeInstanceStore {
		findings = append(findings, cloud.Finding{Code: cloud.StopUnsupported, Reason: "it boots from instance store"})
	}
	if e.isPersistentSpot() {
		findings = append(findings, cloud.Finding{Code: cloud.RelaunchedOnDelete, Related: orZero(e.spot.SpotInstanceRequestId)})
	} else if e.isSpot() {
		findings = append(findings, cloud.Finding{Code: cloud.StopUnsupported, Reason: "it is a Spot Instance whose request is one-time or has ended"})
	}
	return findings
}

// listStopLosses reports the instance store and the public address that a stop of the running instance releases.
func (e instanceLifecycle) listStopLosses() (findings []cloud.Finding) {
	if orZero(e.machine.InstanceStorageSupported) {
		disks := fmt.Sprintf("the instance store of its type, %s (%d GB)", e.machine.InstanceType, orZero(orZero(e.machine.InstanceStorageInfo).TotalSizeInGB))
		findings = append(findings, cloud.Finding{Code: cloud.LocalDisksErasedOnStop, Feature: disks})
	}
	if ip := findAutoAssignedIP(e.instance); ip != "" {
		finding := cloud.Finding{Code: cloud.PublicAddressReassigned, Address: ip}
		if len(e.instance.NetworkInterfaces) > 1 {
			finding.Code = cloud.PublicAddressReleased
		}
		findings = append(findings, finding)
	}
	return findings
}

func (e instanceLifecycle) isSpot() bool {
	return e.instance.InstanceLifecycle == types.InstanceLifecycleTypeSpot
}

func (e instanceLifecycle) isPersistentSpot() bool {
	ended := e.spot.State == types.SpotInstanceStateCancelled || e.spot.State == types.SpotInstanceStateClosed
	return e.spot.Type == types.SpotInstanceTypePersistent && !ended
}

// autoAssignedOwner is the IpOwnerId of a public address that is not an Elastic IP.
const autoAssignedOwner = "amazon"

// findAutoAssignedIP returns the public address that EC2 has assigned from its own pool, as opposed to an Elastic IP, or "".
func findAutoAssignedIP(i types.Instance) string {
	for _, nic := range i.NetworkInterfaces {
		if association := orZero(nic.Association); orZero(association.IpOwnerId) == autoAssignedOwner {
			return orZero(association.PublicIp)
		}
	}
	return ""
}
