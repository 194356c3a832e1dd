package scalewaysim

import (
	"net/http"
	"strings"

	iam "github.com/scaleway/scaleway-sdk-go/api/iam/v1alpha1"
	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// SetTypeQuota limits the number of servers of the type in each zone.
func (a *API) SetTypeQuota(typeName string, limit uint32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.typeQuotas[typeName] = limit
}

func (a *API) countServersByType(zone string) map[string]uint32 {
	counts := map[string]uint32{}
	for _, s := range a.Cloud.ConsistentView().FilterServers(func(s sim.Server) bool { return s.Zone == zone }) {
		counts[s.Type]++
	}
	return counts
}

func (a *API) checkTypeQuota(zone, typeName string) error {
	if limit, isLimited := a.typeQuotas[typeName]; isLimited && a.countServersByType(zone)[typeName] >= limit {
		return newError(http.StatusForbidden, "quotas_exceeded", "quota(s) exceeded for this resource")
	}
	return nil
}

func (a *API) routeQuotas() {
	a.router.Handle("GET "+iamRoot+"/quota", sim.OpCheck, func(*router.Request) (*router.Response, error) {
		var quotas []*iam.Quotum
		for typeName, limit := range a.typeQuotas {
			quota := &iam.Quotum{Name: "cp_servers_type_" + strings.ReplaceAll(typeName, "-", "_"), LocalityType: iam.LocalityTypeZone}
			for _, zone := range scw.Region(Region).GetZones() {
				quota.Limits = append(quota.Limits, &iam.QuotumLimit{Zone: &zone, Limit: new(uint64(limit))})
			}
			quotas = append(quotas, quota)
		}
		return router.NewOKResponse(iam.ListQuotaResponse{TotalCount: uint64(len(quotas)), Quota: quotas}), nil
	})
	a.router.Handle("GET "+instanceRoot+"/dashboard", sim.OpCheck, func(r *router.Request) (*router.Response, error) {
		return router.NewOKResponse(instance.GetDashboardResponse{Dashboard: &instance.Dashboard{ServersByTypes: a.countServersByType(r.PathValue("zone"))}}), nil
	})
}
