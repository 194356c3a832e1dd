package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
)

// references are the resources outside an instance's own settings that lead traffic to it.
type references struct {
	elasticIPs, routes []cloud.Address
	memberships        []cloud.Membership
	// findings report those that cannot be read, or that no other server can get.
	findings []cloud.Finding
}

// findReferences reads all references in parallel.
func (d *Driver) findReferences(ctx context.Context, i types.Instance) (found references, err error) {
	found.findings, err = cloud.CollectFindings(
		func() (_ []cloud.Finding, err error) {
			found.elasticIPs, err = d.listElasticIPs(ctx, i)
			return nil, err
		},
		func() (findings []cloud.Finding, err error) {
			found.routes, findings, err = d.listRoutes(ctx, i)
			return findings, err
		},
		func() (findings []cloud.Finding, err error) {
			found.memberships, findings, err = d.listMemberships(ctx, i, cloud.ForeignTargetLost)
			return findings, err
		},
	)
	return found, err
}
