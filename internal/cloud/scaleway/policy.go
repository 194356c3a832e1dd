package scaleway

import (
	"cmp"
	"context"
	"slices"
	"strings"

	iam "github.com/scaleway/scaleway-sdk-go/api/iam/v1alpha1"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/cloud"
)

// product is the prefix of the names of a product's permission sets.
type product string

const (
	instanceProduct       product = "Instances"
	blockProduct          product = "BlockStorage"
	privateNetworkProduct product = "PrivateNetworks"
	ipamProduct           product = "IPAM"
	vpcProduct            product = "VPC"
	allProducts           product = "AllProducts"
)

func (p product) getSetName(isWrite bool) string {
	if isWrite {
		return string(p) + "FullAccess"
	}
	return string(p) + "ReadOnly"
}

// permission is the access to a product that a call needs in a project.
type permission struct {
	product product
	isWrite bool
	project string
}

// mayBeGrantedBy is also true for a narrower set of the product, such as InstancesServerStop, because Scaleway does not publish what each allows.
func (p permission) mayBeGrantedBy(setName string) bool {
	// The sets of Public Gateways start with VPC too.
	isOfProduct := strings.HasPrefix(setName, string(p.product)) && !strings.HasPrefix(setName, "VPCGateway")
	return (isOfProduct || strings.HasPrefix(setName, string(allProducts))) && (!p.isWrite || !strings.HasSuffix(setName, "ReadOnly"))
}

// isMissingFrom reports whether the rules certainly do not grant the permission. berth cannot evaluate
// a condition, so it assumes that one holds for a rule that grants, and does not hold for a rule that denies.
func (p permission) isMissingFrom(rules []*iam.Rule) bool {
	isGranted := false
	for _, rule := range rules {
		if rule.PermissionSetNames == nil || rule.ProjectIDs != nil && !slices.Contains(*rule.ProjectIDs, p.project) {
			continue
		}
		sets := *rule.PermissionSetNames
		if !rule.Deny {
			isGranted = isGranted || slices.ContainsFunc(sets, p.mayBeGrantedBy)
		} else if rule.Condition == "" && (slices.Contains(sets, p.product.getSetName(true)) || slices.Contains(sets, allProducts.getSetName(true))) {
			return true
		}
	}
	return !isGranted
}

// listOwnRules returns the rules of the policies that apply to the worker's key. The organization's owner needs none.
func (d *Driver) listOwnRules(ctx context.Context) (rules []*iam.Rule, isOwner bool, err error) {
	var (
		key      *iam.APIKey
		groups   *iam.ListGroupsResponse
		policies *iam.ListPoliciesResponse
	)
	// The lists are not filtered by principal, so that they need not wait for the read of the key.
	err = cloud.RunParallel(
		func() (err error) { key, isOwner, err = d.getOwnKey(ctx); return err },
		func() (err error) {
			groups, err = d.iam.ListGroups(&iam.ListGroupsRequest{OrganizationID: d.getOrganization(), PageSize: new(pageSize)}, withAllPages(ctx)...)
			return err
		},
		func() (err error) {
			policies, err = d.iam.ListPolicies(&iam.ListPoliciesRequest{OrganizationID: d.getOrganization(), PageSize: new(pageSize)}, withAllPages(ctx)...)
			return err
		},
	)
	if err != nil || isOwner {
		return nil, isOwner, classifyError(err)
	}
	principals := listPrincipals(key, groups.Groups)
	ownPolicies := cloud.FilterSlice(policies.Policies, func(policy *iam.Policy) bool {
		return slices.Contains(principals, derefString(cmp.Or(policy.ApplicationID, policy.UserID, policy.GroupID)))
	})
	rules, err = cloud.FlatMapParallel(ownPolicies, func(policy *iam.Policy) ([]*iam.Rule, error) {
		list, err := d.iam.ListRules(&iam.ListRulesRequest{PolicyID: policy.ID, PageSize: new(pageSize)}, withAllPages(ctx)...)
		if err != nil {
			return nil, err
		}
		return list.Rules, nil
	})
	return rules, false, classifyError(err)
}

func (d *Driver) getOwnKey(ctx context.Context) (key *iam.APIKey, isOwner bool, err error) {
	current, err := d.keys.Get(ctx)
	if err != nil {
		return nil, false, err
	}
	key, err = d.iam.GetAPIKey(&iam.GetAPIKeyRequest{AccessKey: current.AccessKey}, scw.WithContext(ctx))
	if err != nil || key.UserID == nil {
		return key, false, err
	}
	user, err := d.iam.GetUser(&iam.GetUserRequest{UserID: *key.UserID}, scw.WithContext(ctx))
	return key, err == nil && user.Type == iam.UserTypeOwner, err
}

// listPrincipals returns the IDs of the key's bearer and of the bearer's groups.
func listPrincipals(key *iam.APIKey, groups []*iam.Group) []string {
	bearer := derefString(cmp.Or(key.ApplicationID, key.UserID))
	principals := []string{bearer}
	for _, group := range groups {
		includesAll := group.AllUsers && key.UserID != nil || group.AllApplications && key.ApplicationID != nil
		if includesAll || slices.Contains(group.ApplicationIDs, bearer) || slices.Contains(group.UserIDs, bearer) {
			principals = append(principals, group.ID)
		}
	}
	return principals
}
