package ec2sim_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
)

// These tests cover EC2 behavior that berth's driver avoids, and that the driver's tests therefore never exercise.

func sendQuery(api *ec2sim.API, query string) string {
	reply := httptest.NewRecorder()
	api.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/?Action="+query, nil))
	return reply.Body.String()
}

func TestInvalidReadsAreRejected(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	id := api.Cloud.AddServer(sim.Server{})
	var tooMany strings.Builder
	for i := 1; i <= 201; i++ {
		tooMany.WriteString("&Filter.1.Value." + strconv.Itoa(i) + "=" + id)
	}
	for code, query := range map[string]string{
		"FilterLimitExceeded":         "Filter.1.Name=instance-id" + tooMany.String(),
		"InvalidInstanceID.NotFound":  "InstanceId.1=" + id + "&InstanceId.2=i-0fff",
		"InvalidParameterCombination": "InstanceId.1=" + id + "&MaxResults=5",
		"InvalidParameterValue":       "Filter.1.Name=colour&Filter.1.Value.1=red",
	} {
		assert.Contains(t, sendQuery(api, "DescribeInstances&"+query), "<Code>"+code+"</Code>")
	}
}

func TestUnescapedWildcardsMatch(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	id := api.Cloud.AddServer(sim.Server{Name: "db1"})
	assert.Contains(t, sendQuery(api, "DescribeInstances&Filter.1.Name=tag:Name&Filter.1.Value.1=d*"), id)
	assert.NotContains(t, sendQuery(api, "DescribeInstances&Filter.1.Name=tag:Name&Filter.1.Value.1=d%5C*"), id)
}

func TestOmissionsAreDestructive(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	id := api.Cloud.AddServer(sim.Server{Tags: map[string]string{"team": "data"}})
	volume := api.Cloud.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: id, Device: "/dev/sdf"}}})
	sendQuery(api, "DeleteTags&ResourceId.1="+id)
	sendQuery(api, "ModifyInstanceAttribute&BlockDeviceMapping.1.DeviceName=/dev/sdf&InstanceId="+id)

	server, _ := api.Cloud.ConsistentView().GetServer(id)
	attachment, _ := server.FindAttachment(volume)
	assert.Empty(t, server.Tags)
	assert.True(t, attachment.DeleteWithServer)
}

func TestRateLimitsRejectABurst(t *testing.T) {
	api := ec2sim.New(sim.Options{RateLimits: true})
	start := "StartInstances&InstanceId.1=" + api.Cloud.AddServer(sim.Server{})
	var replies []string
	for range 100 {
		replies = append(replies, sendQuery(api, start))
	}
	assert.NotContains(t, strings.Join(replies[:5], ""), "RequestLimitExceeded")
	assert.Contains(t, strings.Join(replies[5:], ""), "RequestLimitExceeded")
}

func TestTypeWithInstanceStoreIsKeptAfterAStop(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	sendQuery(api, "StopInstances&InstanceId.1="+api.Cloud.AddServer(sim.Server{LocalDisks: true}))
	assert.Contains(t, sendQuery(api, "DescribeInstances"), ec2sim.StoreType)
	assert.Len(t, api.Cloud.ListViolations(), 1)
}

func TestCreateVolumeHonoursItsToken(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	const create = "CreateVolume&ClientToken=once&AvailabilityZone=" + ec2sim.OtherZone
	first := sendQuery(api, create+"&Size=20")
	assert.Contains(t, first, "<size>20</size>")
	assert.Contains(t, first, "<createTime>")
	assert.Equal(t, first, sendQuery(api, create+"&Size=20"))
	assert.Contains(t, sendQuery(api, create+"&Size=30"), "IdempotentParameterMismatch")
	assert.Contains(t, sendQuery(api, "CreateVolume&Size=20"), "MissingParameter")
	assert.Len(t, api.Cloud.ConsistentView().ListVolumes(), 1)
}

func TestVolumesAreFoundByDevice(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	volume := api.Cloud.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: api.Cloud.AddServer(sim.Server{}), Device: "/dev/sdf"}}})
	const byDevice = "DescribeVolumes&Filter.1.Name=attachment.device&Filter.1.Value.1="
	assert.Contains(t, sendQuery(api, byDevice+"/dev/sdf"), volume)
	assert.NotContains(t, sendQuery(api, byDevice+"/dev/sdg"), volume)
}

func TestTagsAreFoundByResourceAndKey(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	id := api.Cloud.AddServer(sim.Server{Tags: map[string]string{"team": "data"}})
	api.Cloud.AddServer(sim.Server{Tags: map[string]string{"team": "web"}})
	assert.Contains(t, sendQuery(api, "DescribeTags&Filter.1.Name=key&Filter.1.Value.1=team&Filter.2.Name=resource-id&Filter.2.Value.1="+id),
		"<tagSet><item><resourceId>"+id+"</resourceId><resourceType>instance</resourceType><key>team</key><value>data</value></item></tagSet>")
}
