package ec2sim

import (
	"cmp"
	"encoding/base64"
	"encoding/xml"
	"slices"
	"strconv"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
)

// spotPrefix followed by an instance's ID is the ID of that instance's Spot request.
const spotPrefix = "sir-"

const instanceTypeParameter = "InstanceType.Value"

func (a *API) describeInstanceAttribute(q query) (response, error) {
	s, err := findServer(q.request.GetView(), q.Get("InstanceId"))
	if err != nil {
		return nil, err
	}
	type attribute struct {
		XMLName xml.Name
		Value   string `xml:"value,omitempty"`
	}
	found := attribute{XMLName: xml.Name{Local: q.Get("Attribute")}}
	switch settings := a.getSettings(s.ID); q.Get("Attribute") {
	case "userData":
		found.Value = base64.StdEncoding.EncodeToString([]byte(s.UserData))
	case "disableApiTermination":
		found.Value = strconv.FormatBool(s.Protected)
	case "disableApiStop":
		found.Value = strconv.FormatBool(settings.StopProtected)
	case "sriovNetSupport":
		found.Value = selectString(settings.Sriov, "simple", "")
	case "instanceInitiatedShutdownBehavior":
		found.Value = settings.ShutdownBehavior
	default:
		return nil, newError("InvalidParameterValue", "Unknown attribute %q.", q.Get("Attribute"))
	}
	return struct {
		ID        string `xml:"instanceId"`
		Attribute attribute
	}{s.ID, found}, nil
}

func (a *API) modifyInstanceAttribute(q query) (response, error) {
	s, err := a.getServer(q.Get("InstanceId"))
	if err != nil {
		return nil, err
	}
	if key := "DisableApiTermination.Value"; q.Has(key) {
		return returnXML{true}, a.Cloud.UpdateServer(s.ID, func(s *sim.Server) { s.Protected = q.getBool(key) })
	}
	if q.Has(instanceTypeParameter) {
		return returnXML{true}, a.changeType(s, q.Get(instanceTypeParameter))
	}
	mappings := q.getStructs("BlockDeviceMapping")
	if len(mappings) == 0 {
		return nil, newError("InvalidParameterCombination", "No attribute that the simulator knows was given.")
	}
	for _, m := range mappings {
		i := slices.IndexFunc(s.Attachments, func(at sim.Attachment) bool {
			return a.getDeviceName(at) == m.Get("DeviceName") && at.Volume == cmp.Or(m.Get("Ebs.VolumeId"), at.Volume)
		})
		if i < 0 {
			return nil, newError("InvalidInstanceAttributeValue", "No device is currently mapped at %s.", m.Get("DeviceName"))
		}
		// EC2 treats an omitted DeleteOnTermination as true.
		if err := a.Cloud.SetDeleteFlag(s.ID, s.Attachments[i].Volume, m.Get("Ebs.DeleteOnTermination") != "false"); err != nil {
			return nil, err
		}
	}
	return returnXML{true}, nil
}

// changeType accepts a type that the instance cannot start as, because EC2 checks most requirements only at the start.
func (a *API) changeType(s sim.Server, typeName string) error {
	settings := a.instances[s.ID]
	switch _, exists := instanceTypes[typeName]; {
	case !exists:
		return newError("InvalidParameterValue", "The instance type '%s' does not exist.", typeName)
	case settings.Spot != "", settings.Hibernation:
		return newError("UnsupportedOperation", "The type of a Spot Instance, or of one that is enabled for hibernation, cannot be changed.")
	}
	if err := a.Cloud.ResizeServer(s.ID, typeName); err != nil {
		return err
	}
	if typeName == XenType {
		settings.ENA = a.hasENA(s)
		a.instances[s.ID] = settings
	}
	return nil
}

func (a *API) describeCredits(q query) (response, error) {
	type credits struct {
		ID   string `xml:"instanceId"`
		Mode string `xml:"cpuCredits"`
	}
	rows, _, err := listing[sim.Server]{
		id: func(s sim.Server) string { return s.ID }, idParameter: "InstanceId", notFound: "InvalidInstanceID.NotFound",
	}.selectPage(q, q.request.GetView().ListServers())
	return struct {
		Credits []credits `xml:"instanceCreditSpecificationSet>item"`
	}{cloud.MapSlice(rows, func(s sim.Server) credits { return credits{s.ID, cmp.Or(a.instances[s.ID].CPUCredits, "standard")} })}, err
}

func (a *API) describeSpotRequests(q query) (response, error) {
	type request struct {
		ID    string   `xml:"spotInstanceRequestId"`
		Type  SpotKind `xml:"type"`
		State string   `xml:"state"`
	}
	var all []request
	for _, s := range q.request.GetView().ListServers() {
		if kind := a.instances[s.ID].Spot; kind != "" {
			all = append(all, request{spotPrefix + s.ID, kind, selectString(s.State == sim.Stopped, "disabled", "active")})
		}
	}
	id := func(r request) string { return r.ID }
	rows, _, err := listing[request]{
		id: id, idParameter: "SpotInstanceRequestId", notFound: "InvalidSpotInstanceRequestID.NotFound",
		filters: map[string]func(request) []string{"spot-instance-request-id": wrapScalar(id)},
	}.selectPage(q, all)
	return struct {
		Requests []request `xml:"spotInstanceRequestSet>item"`
	}{rows}, err
}

func (*API) describeKeyPairs(q query) (response, error) {
	type keyPair struct {
		Name string `xml:"keyName"`
	}
	name := func(k keyPair) string { return k.Name }
	rows, _, err := listing[keyPair]{
		id: name, idParameter: "KeyName", notFound: "InvalidKeyPair.NotFound",
		filters: map[string]func(keyPair) []string{"key-name": wrapScalar(name)},
	}.selectPage(q, []keyPair{{KeyPair}})
	return struct {
		Keys []keyPair `xml:"keySet>item"`
	}{rows}, err
}
