package plan

import (
	"reflect"
	"slices"
	"strings"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

// Preflight is what the cloud is asked about before a plan's first change.
type Preflight struct {
	// Calls are those of the steps and their compensations. It is empty if the driver cannot check them.
	Calls []cloud.Call `json:"calls,omitempty"`
	// Launch has the parameters of the call to LaunchServer, if there is one.
	Launch *LaunchServer `json:"launch,omitempty"`
	// Scope is equal for two replaces that would launch, or end with, the same kind of server.
	Scope string `json:"scope,omitempty"`
}

func (p *Preflight) addCalls(zone string, calls []cloud.Call) {
	for _, call := range calls {
		if call.Zone = zone; call.Server == NewServer {
			call.Server = ""
		}
		if !slices.ContainsFunc(p.Calls, func(other cloud.Call) bool { return reflect.DeepEqual(other, call) }) {
			p.Calls = append(p.Calls, call)
		}
	}
}

// PredictPreflight returns the checks that decide would plan if each guest that has not responded used none of the volumes. A guest's response seldom changes them.
func PredictPreflight(o Observed, decide func() (Plan, error)) Preflight {
	for _, side := range o.ListObservations() {
		if side.Guest == nil {
			side.Guest = &guest.Response{}
			defer func() { side.Guest = nil }()
		}
	}
	if predicted, err := decide(); err == nil && predicted.Record == nil {
		return predicted.Preflight
	}
	return Preflight{}
}

// CheckPermissionFindings returns one rejection that names each missing permission and each unusable key, so that all can be fixed at once.
func CheckPermissionFindings(findings []cloud.Finding) error {
	var messages []string
	for index, f := range findings {
		// A server with many volumes lacks the same permission on each of them.
		if slices.IndexFunc(findings, func(other cloud.Finding) bool { return other.Feature == f.Feature && other.Related == f.Related }) == index {
			messages = append(messages, DescribeFinding(f))
		}
	}
	if len(messages) == 0 {
		return nil
	}
	return fault.New(fault.Denied, strings.Join(messages, "; also, "))
}

// CheckLimits rejects the first limit that is exceeded.
func CheckLimits(limits []cloud.Limit) error { return CheckFindings(listExceededLimits(limits)) }

// NewDiagnosisRequest returns the request whose observation ForDiagnosis needs. It consents to everything, since it is never executed.
func NewDiagnosisRequest(cloudName, serverID string) *api.ReplaceInstanceRequest {
	return &api.ReplaceInstanceRequest{
		Cloud: cloudName, Server: serverID, Strategy: api.StrategyCold,
		WithoutGuest: true, WithoutUserData: true, DiscardLocalDisks: true, AllowLoss: api.Losses,
	}
}

// ForDiagnosis returns the preflight checks of a cold replace, and those for the server's volumes, power and type.
// If that replace would be rejected, it returns the reason beside the other checks.
func ForDiagnosis(request *api.ReplaceInstanceRequest, o ReplaceObservation) (Preflight, error) {
	o.Preview.Differs, o.Server.Tags = true, cloud.WithTag(cloud.FilterOwnTags(o.Server.Tags), DigestTag, "")
	p, err := ForReplace(request, &o, Origin{Operation: "doctor", Token: "doctor"})
	attachments := o.Server.DataAttachments()
	for _, action := range []Action{DetachVolumes{Attachments: attachments}, RevertDetach{Attachments: attachments}, StopServer{Temporary: true}} {
		p.Preflight.addCalls(o.Server.Zone, listCalls(o.Server.ID, action))
	}
	if o.Capabilities.Contains(cloud.CanResize) {
		p.Preflight.addCalls(o.Server.Zone, listCalls(o.Server.ID, ResizeServer{Type: o.Server.Type}))
	}
	return p.Preflight, err
}
