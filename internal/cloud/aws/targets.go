package aws

import (
	"context"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// RegisterTarget implements cloud.LoadBalancer.
func (d *Driver) RegisterTarget(ctx context.Context, m cloud.Membership, serverID string) error {
	target, err := d.describeTarget(ctx, m, serverID)
	if err != nil {
		return err
	}
	defer d.targetCache.invalidateEntries()
	_, err = d.elb.RegisterTargets(ctx, &elb.RegisterTargetsInput{TargetGroupArn: &m.Group, Targets: target})
	if hasCode(err, "InvalidTarget") {
		return fault.Errorf(fault.Busy, "RegisterTargets rejected server %s as an invalid target, as it does until it sees that server running", serverID)
	}
	return classifyError(err)
}

// DeregisterTarget implements cloud.LoadBalancer.
func (d *Driver) DeregisterTarget(ctx context.Context, m cloud.Membership, serverID string) error {
	target, err := d.describeTarget(ctx, m, serverID)
	if err != nil {
		return err
	}
	// InvalidTarget is also the error for an instance that is not registered, which is the desired state.
	if _, err = d.elb.DeregisterTargets(ctx, &elb.DeregisterTargetsInput{TargetGroupArn: &m.Group, Targets: target}); err != nil && !hasCode(err, "InvalidTarget") {
		return classifyError(err)
	}
	return nil
}

// GetTargetHealth implements cloud.LoadBalancer.
func (d *Driver) GetTargetHealth(ctx context.Context, m cloud.Membership, serverID string) (cloud.TargetHealth, error) {
	target, err := d.describeTarget(ctx, m, serverID)
	if err != nil {
		return "", err
	}
	out, err := d.elb.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: &m.Group, Targets: target})
	if hasCode(err, "InvalidTarget") {
		return cloud.TargetUnregistered, nil
	}
	if err != nil || len(out.TargetHealthDescriptions) == 0 {
		return cloud.TargetUnregistered, classifyError(err)
	}
	return toTargetHealth(out.TargetHealthDescriptions[0]), nil
}

func toTargetHealth(target elbtypes.TargetHealthDescription) cloud.TargetHealth {
	switch health := orZero(target.TargetHealth); {
	case health.Reason == elbtypes.TargetHealthReasonEnumNotRegistered:
		return cloud.TargetUnregistered
	case health.State == elbtypes.TargetHealthStateEnumDraining:
		return cloud.TargetDraining
	case health.State == elbtypes.TargetHealthStateEnumHealthy,
		health.Reason == elbtypes.TargetHealthReasonEnumNotInUse, health.Reason == elbtypes.TargetHealthReasonEnumHealthCheckDisabled:
		return cloud.TargetServing
	}
	return cloud.TargetUnhealthy
}

func (d *Driver) describeTarget(ctx context.Context, m cloud.Membership, serverID string) ([]elbtypes.TargetDescription, error) {
	if !m.ByAddress {
		return []elbtypes.TargetDescription{{Id: &serverID, Port: &m.Port}}, nil
	}
	i, err := d.getInstance(ctx, serverID)
	return []elbtypes.TargetDescription{{Id: new(orZero(i.PrivateIpAddress)), Port: &m.Port}}, err
}
