package scalewaysim

import (
	"github.com/berth/berth/internal/sim/router"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
)

// Organization is the ID of the organization that owns the simulator's only project.
const Organization = "22222222-2222-4222-8222-222222222222"

// listSecurityGroups returns the project's default group, from which a driver learns the organization.
func listSecurityGroups(*router.Request) (*router.Response, error) {
	group := &instance.SecurityGroup{ID: project, Name: "Default security group", Organization: Organization, Project: project}
	return newInstanceListResponse(instance.ListSecurityGroupsResponse{SecurityGroups: []*instance.SecurityGroup{group}}, 1), nil
}
