package ec2sim

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/sim"
)

// The instance types that exist.
const (
	defaultType = "m5.large"
	// OtherType can replace the default type, and has 32 attachment slots that network interfaces do not share.
	OtherType = "m7i.large"
	// LargeType has twice the vCPUs of the default type.
	LargeType = "m5.xlarge"
	// StoreType has instance store.
	StoreType = "m5d.large"
	// XenType is burstable and not Nitro, and takes no CPU options.
	XenType = "t2.micro"
	// ArmType runs arm64 images only.
	ArmType = "m7g.large"
	// SingleZoneType is offered only in OtherZone.
	SingleZoneType = "x2idn.16xlarge"
	// MetalType and MacType are bare metal.
	MetalType = "m5.metal"
	MacType   = "mac1.metal"
)

// instanceType keeps the fields of one parent element together, because the encoder would otherwise repeat that element.
type instanceType struct {
	Name              string   `xml:"instanceType"`
	Hypervisor        string   `xml:"hypervisor"`
	Architectures     []string `xml:"processorInfo>supportedArchitectures>item"`
	VCPUs             int      `xml:"vCpuInfo>defaultVCpus"`
	Cores             int      `xml:"vCpuInfo>defaultCores"`
	ThreadsPerCore    int      `xml:"vCpuInfo>defaultThreadsPerCore"`
	ValidCores        []int    `xml:"vCpuInfo>validCores>item"`
	MaxVolumes        int      `xml:"ebsInfo>maximumEbsAttachments"`
	LimitType         string   `xml:"ebsInfo>attachmentLimitType"`
	NVMe              string   `xml:"ebsInfo>nvmeSupport"`
	EBSOptimized      string   `xml:"ebsInfo>ebsOptimizedSupport"`
	MaxInterfaces     int      `xml:"networkInfo>maximumNetworkInterfaces"`
	MaxIPv4           int      `xml:"networkInfo>ipv4AddressesPerInterface"`
	MaxIPv6           int      `xml:"networkInfo>ipv6AddressesPerInterface"`
	DefaultQueueCount int      `xml:"networkInfo>networkCards>item>defaultEnaQueueCountPerInterface"`
	ENA               string   `xml:"networkInfo>enaSupport"`
	TPM               string   `xml:"nitroTpmSupport"`
	HasStore          bool     `xml:"instanceStorageSupported"`
	StoreGB           int      `xml:"instanceStorageInfo>totalSizeInGB,omitempty"`
	Burstable         bool     `xml:"burstablePerformanceSupported"`
	Hibernates        bool     `xml:"hibernationSupported"`
	BareMetal         bool     `xml:"bareMetal"`
	BootModes         []string `xml:"supportedBootModes>item"`
}

var instanceTypes = func() map[string]instanceType {
	catalog := map[string]instanceType{}
	for _, t := range []instanceType{
		{Name: defaultType, MaxVolumes: 27, LimitType: "shared", Hibernates: true},
		{Name: LargeType, MaxVolumes: 27, LimitType: "shared", Hibernates: true, Cores: 2},
		{Name: OtherType, MaxVolumes: 32, Hibernates: true},
		{Name: StoreType, MaxVolumes: 26, LimitType: "shared", HasStore: true, StoreGB: 75},
		{Name: XenType, MaxVolumes: 40, Hypervisor: "xen", EBSOptimized: "unsupported", Burstable: true, ThreadsPerCore: 1},
		{Name: ArmType, MaxVolumes: 27, LimitType: "shared", Architectures: []string{"arm64"}},
		{Name: MetalType, MaxVolumes: 31, BareMetal: true},
		{Name: MacType, MaxVolumes: 16, BareMetal: true},
		{Name: SingleZoneType, MaxVolumes: 26, LimitType: "shared"},
	} {
		t.Hypervisor, t.LimitType = cmp.Or(t.Hypervisor, "nitro"), cmp.Or(t.LimitType, "dedicated")
		t.EBSOptimized, t.MaxInterfaces = cmp.Or(t.EBSOptimized, "default"), 3
		t.Cores, t.ThreadsPerCore = cmp.Or(t.Cores, 1), cmp.Or(t.ThreadsPerCore, 2)
		t.VCPUs, t.MaxIPv4, t.MaxIPv6, t.DefaultQueueCount = t.Cores*t.ThreadsPerCore, 2, 2, 2
		t.ENA, t.NVMe, t.TPM = "unsupported", "unsupported", "unsupported"
		if t.Architectures == nil {
			t.Architectures = []string{defaultArchitecture}
		}
		if t.BootModes = []string{"legacy-bios"}; t.Name != XenType {
			t.ValidCores, t.BootModes = []int{1}, append(t.BootModes, "uefi")
			t.ENA, t.NVMe, t.TPM, t.MaxIPv4, t.MaxIPv6 = "required", "required", "supported", 10, 10
		}
		catalog[t.Name] = t
	}
	return catalog
}()

// getInstanceType returns the server's type, or StoreType if the server has local disks and its own type has none.
func getInstanceType(s sim.Server) string {
	if s.LocalDisks && !instanceTypes[s.Type].HasStore {
		return StoreType
	}
	return s.Type
}

// hasENA reports whether the instance has ENA support, without which it could not run as a type that requires it.
func (a *API) hasENA(s sim.Server) bool {
	return a.instances[s.ID].ENA || instanceTypes[getInstanceType(s)].ENA == "required"
}

func (*API) describeInstanceTypes(q query) (response, error) {
	rows, next, err := listing[instanceType]{
		id: func(t instanceType) string { return t.Name }, idParameter: "InstanceType", notFound: "InvalidInstanceType",
	}.selectPage(q, listValues(instanceTypes))
	return struct {
		Types []instanceType `xml:"instanceTypeSet>item"`
		Next  string         `xml:"nextToken,omitempty"`
	}{rows, next}, err
}

type offering struct {
	Type string `xml:"instanceType"`
	Zone string `xml:"location"`
}

func isOffered(typeName, zone string) bool { return typeName != SingleZoneType || zone == OtherZone }

func (*API) describeOfferings(q query) (response, error) {
	var all []offering
	for name := range instanceTypes {
		all = append(all, offering{name, defaultZone}, offering{name, OtherZone})
	}
	rows, next, err := listing[offering]{
		id: func(o offering) string { return o.Type + o.Zone },
		filters: map[string]func(offering) []string{
			"instance-type": wrapScalar(func(o offering) string { return o.Type }),
			"location":      wrapScalar(func(o offering) string { return o.Zone }),
		},
	}.selectPage(q, slices.DeleteFunc(all, func(o offering) bool { return !isOffered(o.Type, o.Zone) }))
	return struct {
		Offerings []offering `xml:"instanceTypeOfferingSet>item"`
		Next      string     `xml:"nextToken,omitempty"`
	}{rows, next}, err
}
