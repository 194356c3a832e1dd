package scaleway

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	iam "github.com/scaleway/scaleway-sdk-go/api/iam/v1alpha1"
	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/cloud"
)

// CheckQuotas implements cloud.PreflightChecker. It knows only the quota of servers of one type: Scaleway does not publish the names of the others.
func (d *Driver) CheckQuotas(ctx context.Context, calls []cloud.Call) (limits []cloud.Limit) {
	calls = cloud.FilterSlice(calls, func(call cloud.Call) bool { return call.Launch != nil || call.Method == cloud.ResizeServer })
	servers := d.readServers(ctx, listServerIDs(calls))
	for _, call := range calls {
		s, typeName := servers[call.Server], call.Type
		if s == nil {
			continue
		}
		if call.Launch != nil {
			typeName = getLaunchType(s, *call.Launch)
		} else if typeName == s.CommercialType {
			// The server counts against the quota of its own type already.
			continue
		}
		limits = append(limits, d.readTypeQuota(ctx, s, typeName)...)
	}
	return limits
}

// readTypeQuota returns the limit on one more server of the type in the zone of s, or nothing if it is unlimited or unreadable.
// The count omits the projects that the key cannot see, and for a wider quota the other zones, so it is never too high.
func (d *Driver) readTypeQuota(ctx context.Context, s *instance.Server, typeName string) []cloud.Limit {
	name := "cp_servers_type_" + strings.ReplaceAll(typeName, "-", "_")
	var (
		quotas *iam.ListQuotaResponse
		usage  *instance.GetDashboardResponse
	)
	err := cloud.RunParallel(
		func() (err error) {
			quotas, err = d.iam.ListQuota(&iam.ListQuotaRequest{OrganizationID: s.Organization, QuotumNames: []string{name}}, scw.WithContext(ctx))
			return err
		},
		func() (err error) {
			usage, err = d.instance.GetDashboard(&instance.GetDashboardRequest{Zone: s.Zone}, scw.WithContext(ctx))
			return err
		},
	)
	if err != nil || usage.Dashboard == nil {
		return nil
	}
	index := slices.IndexFunc(quotas.Quota, func(quota *iam.Quotum) bool { return quota.Name == name })
	if index < 0 {
		return nil
	}
	limit := d.findNarrowestLimit(quotas.Quota[index].Limits, s.Zone)
	if limit == nil || limit.Limit == nil {
		return nil
	}
	return []cloud.Limit{{
		Code: cloud.ServerTypeQuota, Resource: formatID(s.Zone, s.ID), ServerType: typeName, Zone: string(s.Zone),
		Used: int(usage.Dashboard.ServersByTypes[typeName]), Required: 1, Maximum: int(min(*limit.Limit, math.MaxInt32)),
	}}
}

func (d *Driver) findNarrowestLimit(limits []*iam.QuotumLimit, zone scw.Zone) *iam.QuotumLimit {
	var zonal, regional, global *iam.QuotumLimit
	for _, limit := range limits {
		switch {
		case limit.Zone != nil && *limit.Zone == zone:
			zonal = limit
		case limit.Region != nil && *limit.Region == d.region:
			regional = limit
		case limit.Global != nil && *limit.Global:
			global = limit
		}
	}
	return cmp.Or(zonal, regional, global)
}

// checkStock reports a shortage of the type in the server's zone. The stock is only advice, so a failed read yields nothing.
func (d *Driver) checkStock(ctx context.Context, serverID, typeName string) []cloud.Finding {
	zone, _ := splitID(serverID)
	stock, err := d.instance.GetServerTypesAvailability(&instance.GetServerTypesAvailabilityRequest{Zone: zone, PerPage: new(pageSize)}, withAllPages(ctx)...)
	if err != nil || stock.Servers[typeName] == nil || stock.Servers[typeName].Availability != instance.ServerTypesAvailabilityShortage {
		return nil
	}
	return []cloud.Finding{{Code: cloud.TypeOutOfStock, Resource: serverID, ServerType: typeName, Zone: string(zone)}}
}
