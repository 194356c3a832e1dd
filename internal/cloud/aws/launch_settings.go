package aws

import (
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
)

func (b *launchBuilder) copyIdentity() {
	old, r := b.old, &b.request
	r.KeyName = nilIfZero(orZero(old.KeyName))
	if arn := nilIfZero(orZero(orZero(old.IamInstanceProfile).Arn)); arn != nil {
		r.IamInstanceProfile = &types.IamInstanceProfileSpecification{Arn: arn}
	}
	if m := old.MetadataOptions; m != nil {
		r.MetadataOptions = &types.InstanceMetadataOptionsRequest{
			HttpEndpoint: m.HttpEndpoint, HttpProtocolIpv6: m.HttpProtocolIpv6, HttpTokens: m.HttpTokens,
			HttpPutResponseHopLimit: nilIfZero(orZero(m.HttpPutResponseHopLimit)), InstanceMetadataTags: m.InstanceMetadataTags,
		}
	}
	if state := orZero(old.Monitoring).State; state == types.MonitoringStateEnabled || state == types.MonitoringStatePending {
		r.Monitoring = &types.RunInstancesMonitoringEnabled{Enabled: new(true)}
	}
	r.LicenseSpecifications = cloud.MapSlice(old.Licenses, func(l types.LicenseConfiguration) types.LicenseConfigurationRequest {
		return types.LicenseConfigurationRequest{LicenseConfigurationArn: l.LicenseConfigurationArn}
	})
	maintenance := orZero(old.MaintenanceOptions)
	if maintenance.AutoRecovery == types.InstanceAutoRecoveryStateDisabled {
		r.MaintenanceOptions = &types.InstanceMaintenanceOptionsRequest{AutoRecovery: maintenance.AutoRecovery}
	}
	if maintenance.RebootMigration == types.InstanceRebootMigrationStateDisabled {
		b.addServerFinding(cloud.Finding{Code: cloud.RebootMigrationLost})
	}
	if stack := getTagValue(old.Tags, stackNameTag); stack != "" {
		b.addServerFinding(cloud.Finding{Code: cloud.StackMembershipLost, Feature: "CloudFormation", Related: stack})
	}
	if orZero(old.TpmSupport) != "" {
		b.addServerFinding(cloud.Finding{Code: cloud.TPMKeysLost, Feature: "NitroTPM"})
	}
	b.addServerFinding(cloud.Finding{Code: cloud.ReferencesKept, Feature: "an alarm, a backup plan or a Classic Load Balancer"})
}

func (b *launchBuilder) copyPlacement() {
	old, r := orZero(b.old.Placement), &b.request
	// EC2 reports the zone and the placement group by both name and ID, but rejects a request that sets both.
	r.Placement = &types.Placement{
		AvailabilityZone: old.AvailabilityZone, Tenancy: old.Tenancy, Affinity: nilIfZero(orZero(old.Affinity)),
		GroupId: nilIfZero(orZero(old.GroupId)), PartitionNumber: nilIfZero(orZero(old.PartitionNumber)),
		HostResourceGroupArn: nilIfZero(orZero(old.HostResourceGroupArn)),
	}
	if r.Placement.GroupId == nil {
		r.Placement.GroupName = nilIfZero(orZero(old.GroupName))
	}
	if r.Placement.HostResourceGroupArn == nil {
		r.Placement.HostId = nilIfZero(orZero(old.HostId))
	}

	switch b.old.InstanceLifecycle {
	case types.InstanceLifecycleTypeSpot:
		// The copy is On-Demand: a rollback could not stop a one-time Spot Instance, and a persistent request would relaunch a deleted one.
		b.addServerFinding(cloud.Finding{Code: cloud.SpotPricingLost})
	case types.InstanceLifecycleTypeCapacityBlock:
		r.InstanceMarketOptions = &types.InstanceMarketOptionsRequest{MarketType: types.MarketTypeCapacityBlock}
	}
	b.copyReservation()
}

func (b *launchBuilder) copyReservation() {
	old := orZero(b.old.CapacityReservationSpecification)
	target := orZero(old.CapacityReservationTarget)
	copied := types.CapacityReservationSpecification{CapacityReservationPreference: old.CapacityReservationPreference}
	switch {
	case target.CapacityReservationId != nil && !b.keepsInstanceType():
		b.addServerFinding(cloud.Finding{Code: cloud.CapacityReservationLost, Related: *target.CapacityReservationId, ServerType: string(b.old.InstanceType)})
		return
	case target.CapacityReservationId != nil, target.CapacityReservationResourceGroupArn != nil:
		copied.CapacityReservationTarget = new(types.CapacityReservationTarget(target))
		if copied.CapacityReservationPreference != types.CapacityReservationPreferenceCapacityReservationsOnly {
			copied.CapacityReservationPreference = "" // EC2 rejects any other preference together with a target.
		}
	}
	b.request.CapacityReservationSpecification = nilIfZero(copied)
}

// copyHardware copies the settings that depend on the instance type.
func (b *launchBuilder) copyHardware() {
	old, r := b.old, &b.request
	if b.shouldCopySetting(cloud.SettingLost, "EBS optimisation", orZero(old.EbsOptimized),
		orZero(b.machine.EbsInfo).EbsOptimizedSupport != types.EbsOptimizedSupportUnsupported) {
		r.EbsOptimized = new(true)
	}
	if b.shouldCopySetting(cloud.FeatureLost, "hibernation", orZero(orZero(old.HibernationOptions).Configured), orZero(b.machine.HibernationSupported)) {
		r.HibernationOptions = &types.HibernationOptionsRequest{Configured: new(true)}
	}
	if b.shouldCopySetting(cloud.FeatureLost, "Nitro Enclaves", orZero(orZero(old.EnclaveOptions).Enabled),
		b.machine.NitroEnclavesSupport == types.NitroEnclavesSupportSupported) {
		r.EnclaveOptions = &types.EnclaveOptionsRequest{Enabled: new(true)}
	}
	if cpu := getCustomCPUOptions(old, b.oldMachine); b.shouldCopySetting(cloud.FeatureLost, "the CPU options", cpu != nil, false) {
		r.CpuOptions = cpu
	}
	if mode := b.image.BootMode; mode != types.BootModeValuesUefiPreferred &&
		isUnsupported(b.machine.SupportedBootModes, types.BootModeType(mode)) {
		b.preview.AddFindings(cloud.Finding{Code: cloud.BootModeUnlisted, Resource: b.preview.Image, Feature: string(mode), ServerType: b.preview.Type})
	}
	// NVMe instance store needs no mapping. The other kind does, and no API shows the mappings of the old server's launch.
	if orZero(b.machine.InstanceStorageInfo).NvmeSupport == types.EphemeralNvmeSupportUnsupported {
		b.addServerFinding(cloud.Finding{Code: cloud.InstanceStoreUnmapped, ServerType: b.preview.Type})
	}
	weighting := orZero(old.NetworkPerformanceOptions).BandwidthWeighting
	if b.shouldCopySetting(cloud.SettingLost, "the bandwidth weighting", weighting != "" && weighting != types.InstanceBandwidthWeightingDefault, false) {
		r.NetworkPerformanceOptions = &types.InstanceNetworkPerformanceOptionsRequest{BandwidthWeighting: weighting}
	}
}

// shouldCopySetting reports whether to copy a setting. If the setting is in use and the new type lacks it, it adds
// a finding with the code, which is SettingLost for a setting that affects only performance.
func (b *launchBuilder) shouldCopySetting(code cloud.FindingCode, setting string, inUse, isSupportedByNewType bool) bool {
	if !inUse || b.keepsInstanceType() || isSupportedByNewType {
		return inUse
	}
	b.addServerFinding(cloud.Finding{Code: code, Feature: setting, ServerType: b.preview.Type})
	return false
}

// getCustomCPUOptions returns nil if the instance has its type's defaults, because some types reject any CPU options.
func getCustomCPUOptions(i types.Instance, machine instanceType) *types.CpuOptionsRequest {
	old, defaults := orZero(i.CpuOptions), orZero(machine.VCpuInfo)
	var custom types.CpuOptionsRequest
	if old.CoreCount != nil && (*old.CoreCount != orZero(defaults.DefaultCores) ||
		orZero(old.ThreadsPerCore) != orZero(defaults.DefaultThreadsPerCore)) && len(defaults.ValidCores) > 0 {
		custom.CoreCount, custom.ThreadsPerCore = old.CoreCount, old.ThreadsPerCore
	}
	if old.AmdSevSnp == types.AmdSevSnpSpecificationEnabled {
		custom.AmdSevSnp = old.AmdSevSnp
	}
	if old.NestedVirtualization == types.NestedVirtualizationSpecificationEnabled {
		custom.NestedVirtualization = old.NestedVirtualization
	}
	return nilIfZero(custom)
}
