package scalewaysim

import (
	"net/http"
	"slices"
	"strings"

	iam "github.com/scaleway/scaleway-sdk-go/api/iam/v1alpha1"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

const (
	iamRoot     = "/iam/v1alpha1"
	application = "55555555-5555-4555-8555-555555555555"
	fullAccess  = "FullAccess"
	readOnly    = "ReadOnly"
)

// ListDefaultPermissionSets returns the policy that the API key has until SetPermissionSets.
func ListDefaultPermissionSets() []string {
	return []string{
		"InstancesFullAccess", "BlockStorageFullAccess", "PrivateNetworksFullAccess", "IPAMFullAccess", "VPCFullAccess",
		"KeyManagerReadOnly", "IAMReadOnly", "OrganizationReadOnly",
	}
}

// SetPermissionSets replaces the policy of the API key. By default it permits every call.
func (a *API) SetPermissionSets(names ...string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.permissionSets = names
}

// listProducts returns the prefixes of the permission sets that the call with this name needs.
func listProducts(callName string) []string {
	_, path, _ := strings.Cut(callName, " ")
	switch service := strings.Split(path, "/")[1]; {
	case path == serverPath+"/private_nics":
		return []string{"PrivateNetworks", "Instances"}
	case path == iamRoot+"/quota":
		return []string{"Organization"}
	case service == "autoscaling":
		return []string{"Instances"}
	case service == "marketplace":
		return nil
	default:
		return []string{map[string]string{"instance": "Instances", "block": "BlockStorage", "ipam": "IPAM", "vpc": "VPC", "iam": "IAM", "key-manager": "KeyManager"}[service]}
	}
}

// authorizingRouter rejects the calls that the key's permission sets do not allow.
type authorizingRouter struct {
	*router.Router
	api *API
}

// Handle is router.Router.Handle with authorization.
func (r authorizingRouter) Handle(pattern string, op sim.Op, handler router.Handler) {
	r.HandleDynamic(pattern, func(*router.Request) (sim.Call, router.Handler) { return sim.Call{Op: op}, handler })
}

// HandleDynamic is router.Router.HandleDynamic with authorization.
func (r authorizingRouter) HandleDynamic(pattern string, resolve func(*router.Request) (sim.Call, router.Handler)) {
	products := listProducts(pattern)
	r.Router.HandleDynamic(pattern, func(request *router.Request) (sim.Call, router.Handler) {
		call, handler := resolve(request)
		return call, func(request *router.Request) (*router.Response, error) {
			for _, product := range products {
				sets := r.api.permissionSets
				if !slices.Contains(sets, product+fullAccess) && (request.Method != http.MethodGet || !slices.Contains(sets, product+readOnly)) {
					return nil, router.ErrDenied
				}
			}
			return handler(request)
		}
	})
}

// listVisiblePermissionSets returns the policy as IAM shows it. A product's full set would
// permit all its calls, so a call that DenyCall has denied reduces that set to the read-only one.
func (a *API) listVisiblePermissionSets() []string {
	sets := slices.Clone(a.permissionSets)
	for _, pattern := range a.router.Patterns() {
		if products := listProducts(pattern); len(products) > 0 && a.Cloud.IsCallDenied(pattern) {
			if index := slices.Index(sets, products[0]+fullAccess); index >= 0 {
				sets[index] = products[0] + readOnly
			}
		}
	}
	return sets
}

// routeIAM serves an application that has one policy, through its membership of a group.
func (a *API) routeIAM() {
	const group, policy = "66666666-6666-4666-8666-666666666666", "77777777-7777-4777-8777-777777777777"
	a.router.Handle("GET "+iamRoot+"/api-keys/{id}", sim.OpCheck, func(r *router.Request) (*router.Response, error) {
		if r.PathValue("id") != AccessKey {
			return nil, newNotFoundError("api_key", r.PathValue("id"))
		}
		return router.NewOKResponse(iam.APIKey{AccessKey: AccessKey, ApplicationID: new(application)}), nil
	})
	a.router.Handle("GET "+iamRoot+"/groups", sim.OpCheck, func(*router.Request) (*router.Response, error) {
		return router.NewOKResponse(iam.ListGroupsResponse{TotalCount: 1, Groups: []*iam.Group{{ID: group, ApplicationIDs: []string{application}}}}), nil
	})
	// The preview of a launch lists the policies too, so this is an ordinary read.
	a.router.Handle("GET "+iamRoot+"/policies", sim.OpRead, func(*router.Request) (*router.Response, error) {
		return router.NewOKResponse(iam.ListPoliciesResponse{TotalCount: 1, Policies: []*iam.Policy{{ID: policy, GroupID: new(group)}}}), nil
	})
	a.router.Handle("GET "+iamRoot+"/rules", sim.OpCheck, func(*router.Request) (*router.Response, error) {
		rule := &iam.Rule{ProjectIDs: &[]string{project}, PermissionSetNames: new(a.listVisiblePermissionSets())}
		return router.NewOKResponse(iam.ListRulesResponse{TotalCount: 1, Rules: []*iam.Rule{rule}}), nil
	})
}
