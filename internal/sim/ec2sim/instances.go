package ec2sim

import (
	"cmp"
	"encoding/base64"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
)

const agentProfileARN = "arn:aws:iam::" + AccountID + ":instance-profile/ssm"

type stateXML struct {
	Code int    `xml:"code"`
	Name string `xml:"name"`
}

var states = map[sim.ServerState]stateXML{
	sim.Launching: {0, "pending"}, sim.Starting: {0, "pending"}, sim.Running: {16, "running"},
	sim.Reimaging: {16, "running"}, sim.Stopping: {64, "stopping"}, sim.Stopped: {80, "stopped"}, sim.Suspended: {80, "stopped"},
	sim.Deleting: {32, "shutting-down"}, sim.Deleted: {48, "terminated"}, sim.Failed: {48, "terminated"},
}

// renderState shows an instance whose host has failed as running, because only its status checks report the failure.
func renderState(s sim.Server) stateXML {
	if s.State == sim.Failed && s.IsHung {
		return states[sim.Running]
	}
	return states[s.State]
}

type reasonXML struct {
	Code    string `xml:"code"`
	Message string `xml:"message"`
}

type mappingXML struct {
	Device              string              `xml:"deviceName"`
	Volume              string              `xml:"ebs>volumeId"`
	Status              sim.AttachmentState `xml:"ebs>status"`
	DeleteOnTermination bool                `xml:"ebs>deleteOnTermination"`
}

type instanceXML struct {
	ID              string           `xml:"instanceId"`
	Image           string           `xml:"imageId"`
	Type            string           `xml:"instanceType"`
	State           stateXML         `xml:"instanceState"`
	Reason          *reasonXML       `xml:"stateReason"`
	Zone            string           `xml:"placement>availabilityZone"`
	Tenancy         string           `xml:"placement>tenancy"`
	PlacementGroup  string           `xml:"placement>groupName"`
	RootType        string           `xml:"rootDeviceType"`
	RootDevice      string           `xml:"rootDeviceName"`
	Mappings        []mappingXML     `xml:"blockDeviceMapping>item"`
	Tags            []tagXML         `xml:"tagSet>item"`
	Architecture    string           `xml:"architecture"`
	VPC             string           `xml:"vpcId"`
	Subnet          string           `xml:"subnetId"`
	SourceDestCheck bool             `xml:"sourceDestCheck"`
	PrivateIP       string           `xml:"privateIpAddress,omitempty"`
	PublicIP        string           `xml:"ipAddress,omitempty"`
	Interfaces      []interfaceXML   `xml:"networkInterfaceSet>item"`
	Platform        string           `xml:"platform,omitempty"`
	HostnameType    string           `xml:"privateDnsNameOptions>hostnameType"`
	ClientToken     string           `xml:"clientToken"`
	KeyName         string           `xml:"keyName,omitempty"`
	ProfileARN      *string          `xml:"iamInstanceProfile>arn"`
	HTTPTokens      string           `xml:"metadataOptions>httpTokens"`
	HopLimit        int              `xml:"metadataOptions>httpPutResponseHopLimit"`
	Cores           int              `xml:"cpuOptions>coreCount"`
	ThreadsPerCore  int              `xml:"cpuOptions>threadsPerCore"`
	Monitoring      string           `xml:"monitoring>state"`
	AutoRecovery    string           `xml:"maintenanceOptions>autoRecovery"`
	EBSOptimized    bool             `xml:"ebsOptimized"`
	Hibernation     bool             `xml:"hibernationOptions>configured"`
	Enclave         bool             `xml:"enclaveOptions>enabled"`
	Codes           []productCodeXML `xml:"productCodes>item"`
	ENA             bool             `xml:"enaSupport,omitempty"`
	TPM             string           `xml:"tpmSupport,omitempty"`
	BootMode        string           `xml:"currentInstanceBootMode,omitempty"`
	Lifecycle       string           `xml:"instanceLifecycle,omitempty"`
	SpotRequest     string           `xml:"spotInstanceRequestId,omitempty"`
	Reservation     string           `xml:"capacityReservationId,omitempty"`
	Target          string           `xml:"capacityReservationSpecification>capacityReservationTarget>capacityReservationId,omitempty"`
}

type reservationXML struct {
	OwnerID   string        `xml:"ownerId"`
	Instances []instanceXML `xml:"instancesSet>item"`
}

func (a *API) describeInstances(q query) (response, error) {
	id := func(s sim.Server) string { return s.ID }
	rows, next, err := listing[sim.Server]{
		id: id, idParameter: "InstanceId", notFound: "InvalidInstanceID.NotFound", tags: getServerTags,
		filters: map[string]func(sim.Server) []string{
			"instance-id":         wrapScalar(id),
			"availability-zone":   wrapScalar(func(s sim.Server) string { return s.Zone }),
			"instance-state-name": wrapScalar(func(s sim.Server) string { return renderState(s).Name }),
			"client-token":        wrapScalar(func(s sim.Server) string { return a.instances[s.ID].clientToken }),
		},
	}.selectPage(q, q.request.GetView().ListServers())
	return struct {
		Reservations []reservationXML `xml:"reservationSet>item"`
		Next         string           `xml:"nextToken,omitempty"`
	}{cloud.MapSlice(rows, a.renderInstance), next}, err
}

func (a *API) renderInstance(s sim.Server) reservationXML {
	settings, typeInfo := a.getSettings(s.ID), instanceTypes[getInstanceType(s)]
	interfaces := a.renderInterfaces(s, settings)
	i := instanceXML{
		ID: s.ID, Image: cmp.Or(settings.reportedImage, s.Image), Type: getInstanceType(s), State: renderState(s), Reason: getStateReason(s),
		Zone: s.Zone, Tenancy: settings.Tenancy, PlacementGroup: settings.PlacementGroup,
		RootType: renderRootType(s.LocalRoot), RootDevice: settings.RootDevice, Tags: renderTags(getServerTags(s)),
		Architecture: cmp.Or(a.images[s.Image].Architecture, defaultArchitecture), VPC: a.getVPC(s.ID), Subnet: settings.Subnet, SourceDestCheck: !settings.NoSourceDestCheck,
		PrivateIP: derivePrivateIP(s.ID, 0), Interfaces: interfaces, HostnameType: settings.HostnameType,
		ClientToken: settings.clientToken, KeyName: settings.KeyName,
		HTTPTokens: settings.HTTPTokens, HopLimit: settings.HopLimit,
		Cores: cmp.Or(settings.Cores, typeInfo.Cores), ThreadsPerCore: cmp.Or(settings.ThreadsPerCore, typeInfo.ThreadsPerCore),
		Monitoring: selectString(settings.Monitoring, "enabled", "disabled"), AutoRecovery: selectString(settings.NoAutoRecovery, "disabled", "default"),
		EBSOptimized: settings.EBSOptimized, Hibernation: settings.Hibernation, Enclave: settings.Enclave,
		Codes: renderProductCodes(settings.Marketplace), ENA: a.hasENA(s), TPM: selectString(settings.TPM, "v2.0", ""), BootMode: settings.BootMode,
		Platform:    selectString(s.Agent == sim.AgentWindows, "windows", ""),
		Reservation: settings.CapacityReservation, Target: settings.CapacityReservation,
	}
	if association := interfaces[len(interfaces)-1].Association; association != nil {
		i.PublicIP = association.PublicIP
	}
	// An agent needs the credentials of an instance profile.
	if arn := cmp.Or(settings.ProfileARN, selectString(s.Agent == "", "", agentProfileARN)); arn != "" {
		i.ProfileARN = &arn
	}
	if settings.Spot != "" {
		i.Lifecycle, i.SpotRequest = "spot", spotPrefix+s.ID
	}
	i.Mappings = cloud.MapSlice(s.Attachments, func(at sim.Attachment) mappingXML {
		return mappingXML{a.getDeviceName(at), at.Volume, at.State, at.DeleteWithServer}
	})
	if i.State.Name == "terminated" {
		i.VPC, i.Subnet, i.PrivateIP, i.PublicIP, i.Interfaces = "", "", "", "", nil
	}
	return reservationXML{a.accountID, []instanceXML{i}}
}

func getStateReason(s sim.Server) *reasonXML {
	reason := func(code, text string) *reasonXML { return &reasonXML{code, code + ": " + text} }
	switch {
	case s.State == sim.Suspended:
		return reason("Client.UserInitiatedHibernate", "User initiated hibernate")
	case s.LaunchFault == sim.FailAtLaunch && s.State != sim.Launching:
		return reason("Client.InvalidKMSKey.InvalidState", "The KMS key provided is in an incorrect state")
	case renderState(s).Name == "terminated" && s.LaunchFault != "":
		return reason("Server.InternalError", "Internal error on launch")
	case renderState(s).Name == "running", renderState(s).Name == "pending":
		return nil
	default:
		return reason("Client.UserInitiatedShutdown", "User initiated shutdown")
	}
}

func (a *API) getConsoleOutput(q query) (response, error) {
	s, err := findServer(q.request.GetView(), q.Get("InstanceId"))
	if err == nil && q.getBool("Latest") && getInstanceType(s) == XenType {
		err = newError("UnsupportedOperation", "The instance type does not support the latest console output.")
	}
	return struct {
		Output string `xml:"output"`
	}{base64.StdEncoding.EncodeToString([]byte(s.ConsoleOutput()))}, err
}

// getServer returns the server's current state, without replication lag, as a mutating call sees it.
func (a *API) getServer(id string) (sim.Server, error) {
	return findServer(a.Cloud.ConsistentView(), id)
}

func findServer(view sim.View, id string) (sim.Server, error) {
	s, ok := view.GetServer(id)
	if !ok {
		return s, newError("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist.", id)
	}
	return s, nil
}
