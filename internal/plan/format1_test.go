package plan

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/guest"
)

// loadFormat1Servers returns the servers that an operation of the first release had tagged when it was terminated, oldest first.
func loadFormat1Servers(t *testing.T, operationID string) (servers []cloud.Server) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "format-1", operationID+".json"))
	require.NoError(t, err)
	var stored []struct {
		ID   string     `json:"id"`
		Tags cloud.Tags `json:"tags"`
	}
	require.NoError(t, json.Unmarshal(text, &stored))
	for _, server := range stored {
		servers = append(servers, cloud.Server{ID: server.ID, Tags: server.Tags})
	}
	return servers
}

// newDataLayout returns the layout of a guest that has one ext4 volume mounted at /data.
func newDataLayout(volumeID, uuid string) *guest.Layout {
	return &guest.Layout{
		Signatures: map[string][]string{volumeID: {uuid}},
		Entries:    []guest.Entry{{Volume: volumeID, Source: "UUID=" + uuid, Target: "/data", Type: "ext4", Options: "defaults", Pass: "2"}},
	}
}

func newReplaceRequestJSON(image, strategy string) json.RawMessage {
	return json.RawMessage(`{"image":"` + image + `","strategy":"` + strategy +
		`","services":["postgresql"],"before_stop":["checkpoint"],"health":[{"name":"accepts-connections","timeout":"1h"},{"tcp":"5432"}]}`)
}

func TestFormat1ReplaceTagsParse(t *testing.T) {
	const awsVolume, gceVolume, scalewayID = "vol-00000004e00000005", "europe-west96-b/volume-408021893123", "00000000-0000-4000-8000-00006c00000"
	for _, expected := range []Record{
		{
			Operation: "ReplaceInstance-cold-terminated", Token: "01a2f213-2ebb-771e-bbe1-4c2a1094a147", Running: true,
			Request:     newReplaceRequestJSON("ami-00000004e00000002", "cold"),
			Volumes:     []RecordedVolume{{ID: awsVolume, Device: "/dev/sdf"}},
			Addresses:   []cloud.Address{{ID: "eipalloc-00000004e00000006", IP: "198.18.0.1"}},
			Interfaces:  []cloud.Interface{{ID: "eni-00000004e00000007", Index: 1, DeleteWithServer: true}},
			Memberships: []cloud.Membership{{Group: "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/group-0/0000000000000000", Port: 80}},
			Guest:       newDataLayout(awsVolume, "dfca1c4e-0000-4000-8000-000000000000"),
		},
		{
			Operation: "ReplaceInstance-warm-terminated", Token: "01a2f213-5615-77ed-bb28-90e7e6ea8a2d", Running: true, Name: "db",
			Request:   newReplaceRequestJSON("image-new", "warm"),
			Volumes:   []RecordedVolume{{ID: gceVolume, Device: "volume-408021893123"}},
			Addresses: []cloud.Address{{ID: "europe-west96/address-0", IP: "203.0.113.1", Network: "nic0"}},
			Guest:     newDataLayout(gceVolume, "32f7405a-0000-4000-8000-000000000000"),
		},
		{
			Operation: "ReplaceInstance-in-place-terminated", Token: "01a2f213-8a18-7348-b464-cdd09727efda", Running: true,
			Request: newReplaceRequestJSON(scalewayID+"2", "in-place"),
			Volumes: []RecordedVolume{{ID: "fr-par-1/" + scalewayID + "5", Device: "1"}},
			InPlace: &InPlace{
				Old:   cloud.OldRoot{Volume: "fr-par-1/" + scalewayID + "4", Device: "0", DeleteWithServer: true, Image: scalewayID + "1"},
				Image: scalewayID + "2", Token: "01a2f213-8a18-7348-b464-cdd09727efda", Digest: "ad93204a9e5a174bef58d7eeb0d16b48",
			},
			Guest: newDataLayout("fr-par-1/"+scalewayID+"5", "11b4216c-0000-4000-8000-000000000000"),
		},
	} {
		t.Run(expected.Operation, func(t *testing.T) {
			servers := loadFormat1Servers(t, expected.Operation)
			record, err := ReadRecord(servers[0])
			require.NoError(t, err)
			assert.Equal(t, expected, record)
			assertReportedAsUnfinished(t, servers[0], expected)

			if expected.InPlace == nil {
				require.Len(t, servers, 2)
				assert.Equal(t, servers[0].ID, servers[1].Tags[ReplacesTag])
				assert.Equal(t, expected.Token, servers[1].Tags[LaunchTag])
				assert.NotEmpty(t, servers[1].Tags[DigestTag])
			}
		})
	}
}

func TestFormat1MoveTagsParse(t *testing.T) {
	const volumeID = "vol-00000002e00000007"
	expected := Record{
		Operation: "Move-terminated", Token: "berth-move-d5c1fdb0",
		Request: json.RawMessage(`{"to":"i-00000002e00000005","volumes":[{"id":"` + volumeID + `"}],"services":["postgresql"]}`),
		Volumes: []RecordedVolume{{ID: volumeID, Device: "/dev/sdf"}},
		Guest:   newDataLayout(volumeID, "3cda0d25-0000-4000-8000-000000000000"),
	}
	source := loadFormat1Servers(t, expected.Operation)[0]

	// A repeated move derives the tag's key from its volumes, so that derivation is part of the format.
	record, found := readRecordAt(getMoveKey(Observation{Volumes: []cloud.Volume{{ID: volumeID}}}), source)
	require.True(t, found)
	assert.Equal(t, expected, record)
	assertReportedAsUnfinished(t, source, expected)
}

func assertReportedAsUnfinished(t *testing.T, server cloud.Server, expected Record) {
	t.Helper()
	unfinished := ListUnfinishedOperations("production", server)
	require.Len(t, unfinished, 1)
	assert.Equal(t, expected.Operation, unfinished[0].GetOperation())
	assert.Contains(t, unfinished[0].GetCommand(), string(expected.Request))
}
