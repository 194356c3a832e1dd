package provider

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/api"
)

// stateFile has the fields of a terraform.tfstate that Terraform passes to a provider.
type stateFile struct {
	Resources []struct {
		Type      string          `json:"type"`
		Name      string          `json:"name"`
		Instances []stateInstance `json:"instances"`
	} `json:"resources"`
}

type stateInstance struct {
	SchemaVersion int64           `json:"schema_version"`
	Attributes    json.RawMessage `json:"attributes"`
}

func TestFormat1StateGivesTheSameRequests(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1/terraform.tfstate")
	require.NoError(t, err)
	var state stateFile
	require.NoError(t, json.Unmarshal(text, &state))
	attachmentsByName := map[string]attachment{}
	for _, stored := range state.Resources {
		attachmentsByName[stored.Name] = upgradeState(t, stored.Type, stored.Instances[0])
	}

	const cloudName, serverID, dataID, logsID = "terraform", "i-00000000b00000003", "vol-00000000b00000005", "vol-00000000b00000006"
	mounted, minimal, services := attachmentsByName["mounted"], attachmentsByName["minimal"], []string{"postgresql"}
	assertEqualRequest(t, &api.AttachRequest{
		Cloud: cloudName, Server: serverID, Volumes: []*api.AttachVolume{{Id: dataID, Device: "/dev/sdh", Mount: "/data"}},
		Services: services, AllowStop: true, GuestTimeout: "2m",
	}, mounted.buildAttachRequest())
	assertEqualRequest(t, &api.DetachRequest{
		Cloud: cloudName, Server: serverID, Volumes: []*api.VolumeRef{{Id: dataID}}, Services: services, AllowStop: true, StopTimeout: "10m",
	}, mounted.buildDetachRequest())
	assertEqualRequest(t, &api.DetachRequest{Cloud: cloudName, Server: serverID, Volumes: []*api.VolumeRef{{Id: logsID}}}, minimal.buildDetachRequest())
}

// upgradeState reads a stored resource through the call that Terraform makes before every plan.
func upgradeState(t *testing.T, typeName string, instance stateInstance) (upgraded attachment) {
	t.Helper()
	response, err := providerserver.NewProtocol6(New())().UpgradeResourceState(t.Context(), &tfprotov6.UpgradeResourceStateRequest{
		TypeName: typeName, Version: instance.SchemaVersion, RawState: &tfprotov6.RawState{JSON: instance.Attributes},
	})
	require.NoError(t, err)
	require.Empty(t, response.Diagnostics)

	var current resource.SchemaResponse
	new(attachmentResource).Schema(t.Context(), resource.SchemaRequest{}, &current)
	value, err := response.UpgradedState.Unmarshal(current.Schema.Type().TerraformType(t.Context()))
	require.NoError(t, err)
	require.Empty(t, tfsdk.State{Schema: current.Schema, Raw: value}.Get(t.Context(), &upgraded))
	return upgraded
}

func assertEqualRequest(t *testing.T, expected, actual api.Request) {
	t.Helper()
	assert.True(t, proto.Equal(expected, actual), "expected: %v\nactual: %v", expected, actual)
}
