package aws

import (
	"cmp"
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"

	"github.com/berth/berth/internal/cloud"
)

// CheckQuotas implements cloud.PreflightChecker, for the quotas of On-Demand vCPUs.
func (d *Driver) CheckQuotas(ctx context.Context, calls []cloud.Call) []cloud.Limit {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	limits, _ := cloud.FlatMapParallel(calls, func(call cloud.Call) ([]cloud.Limit, error) {
		switch {
		case call.Launch != nil:
			return d.getVCPULimits(ctx, call.Launch.SourceServerID, call.Launch.Type, call.Launch.Warm), nil
		case call.Method == cloud.ResizeServer:
			return d.getVCPULimits(ctx, call.Server, call.Type, false), nil
		}
		return nil, nil
	})
	return limits
}

// getVCPULimits returns the quota that the server's successor of the type uses, unless it needs no more than the server frees, or a read fails.
func (d *Driver) getVCPULimits(ctx context.Context, serverID, typeName string, runsBesideOld bool) []cloud.Limit {
	old, err := d.getInstance(ctx, serverID)
	typeName = cmp.Or(typeName, string(old.InstanceType))
	code := getVCPUQuotaCode(typeName)
	// The capacity of a reservation or a Dedicated Host has been counted already, or has a quota of its own.
	if err != nil || code == "" || old.CapacityReservationId != nil || orZero(old.Placement).Tenancy == types.TenancyHost {
		return nil
	}
	limit := cloud.Limit{Code: cloud.VCPUQuota, Feature: code, ServerType: typeName, Required: countVCPUs(old)}
	if typeName != string(old.InstanceType) {
		machine, _ := d.getInstanceType(ctx, typeName)
		limit.Required = int(orZero(orZero(machine.VCpuInfo).DefaultVCpus))
	}
	if !runsBesideOld {
		if toServer(old).State != cloud.Running && typeName != string(old.InstanceType) {
			return nil // The resize of a stopped server does not start it.
		}
		limit.Required -= countQuotaUse(code, old)
	}
	if limit.Required <= 0 {
		return nil
	}
	var quota *servicequotas.GetServiceQuotaOutput
	var instances []types.Instance
	err = cloud.RunParallel(
		func() (err error) {
			quota, err = d.quotas.GetServiceQuota(ctx, &servicequotas.GetServiceQuotaInput{ServiceCode: new("ec2"), QuotaCode: &code})
			return err
		},
		func() (err error) { instances, err = d.listInstances(ctx, "pending", "running"); return err },
	)
	if err != nil || orZero(quota.Quota).Value == nil {
		return nil
	}
	limit.Used, limit.Maximum = countQuotaUse(code, instances...), int(*quota.Quota.Value)
	return []cloud.Limit{limit}
}

// countQuotaUse returns the vCPUs of those instances that count against the quota. Where CPU options
// disable cores, EC2 counts more, so a quota that this count exceeds is certainly exceeded.
func countQuotaUse(code string, instances ...types.Instance) (count int) {
	for _, i := range instances {
		state, _ := toServerState(i)
		if (state == cloud.Running || state == cloud.Starting) && i.InstanceLifecycle == "" &&
			orZero(i.Placement).Tenancy != types.TenancyHost && getVCPUQuotaCode(string(i.InstanceType)) == code {
			count += countVCPUs(i)
		}
	}
	return count
}

func countVCPUs(i types.Instance) int {
	return int(orZero(orZero(i.CpuOptions).CoreCount) * orZero(orZero(i.CpuOptions).ThreadsPerCore))
}

// getVCPUQuotaCode returns the code of the quota "Running On-Demand ... instances" for the type, or "" if it is not known.
func getVCPUQuotaCode(typeName string) string {
	switch series := typeName[:max(0, strings.IndexAny(typeName, "0123456789"))]; series {
	case "a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z":
		return "L-1216C47A"
	case "f":
		return "L-74FC7D96"
	case "g", "vt":
		return "L-DB2E81BA"
	case "inf":
		return "L-1945791B"
	case "p":
		return "L-417A185B"
	case "x":
		return "L-7295265B"
	}
	return ""
}
