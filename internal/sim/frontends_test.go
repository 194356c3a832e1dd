package sim_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/gcesim"
	"github.com/berth/berth/internal/sim/openstacksim"
	"github.com/berth/berth/internal/sim/scalewaysim"
)

// frontendCall is a call of the kind op that succeeds on an empty cloud.
type frontendCall struct {
	cloud      *sim.Cloud
	frontend   http.Handler
	op         sim.Op
	path, body string
	header     http.Header
}

func listFrontendCalls() map[string]frontendCall {
	ec2, gce, openstack, scaleway := ec2sim.New(sim.Options{}), gcesim.New(sim.Options{}), openstacksim.New(sim.Options{}), scalewaysim.New(sim.Options{})
	return map[string]frontendCall{
		"EC2": {cloud: ec2.Cloud, frontend: ec2, op: sim.OpRead, path: "/?Action=DescribeInstances"},
		"ELB": {cloud: ec2.Cloud, frontend: ec2, op: sim.OpRead, path: "/?Action=DescribeTargetGroups&Version=2015-12-01"},
		"SSM": {
			cloud: ec2.Cloud, frontend: ec2, op: sim.OpAgent, path: "/", body: `{"Filters": [{"Key": "InstanceIds"}]}`,
			header: http.Header{"X-Amz-Target": {"AmazonSSM.DescribeInstanceInformation"}},
		},
		"GCE": {
			cloud: gce.Cloud, frontend: gce, op: sim.OpRead, path: "/compute/v1/projects/" + gcesim.Project + "/aggregated/instances",
			header: http.Header{"Authorization": {"Bearer " + gcesim.Token}},
		},
		"OpenStack": {cloud: openstack.Cloud, frontend: openstack, op: sim.OpLogin, path: "/compute/v2.1/"},
		"Scaleway": {
			cloud: scaleway.Cloud, frontend: scaleway, op: sim.OpRead, path: "/instance/v1/zones/fr-par-1/servers",
			header: http.Header{"X-Auth-Token": {scalewaysim.SecretKey}},
		},
	}
}

// sendWithFault sends the call to an in-memory server with one fault injected, and returns the response's status.
func (c frontendCall) sendWithFault(t *testing.T, kind sim.FaultKind) (status int, err error) {
	c.cloud.InjectFault(sim.Fault{Op: c.op, Kind: kind, Times: 1, Delay: sim.NewFixedLatency(time.Hour)})
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://cloud.test"+c.path, strings.NewReader(c.body))
	require.NoError(t, err)
	if c.header != nil {
		request.Header = c.header
	}
	response, err := httptest.NewTestServer(t, c.frontend).Client().Do(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func TestEveryFrontendReturnsAnErrorResponseForEveryRejection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, call := range listFrontendCalls() {
			for _, kind := range []sim.FaultKind{sim.Throttle, sim.Outage, sim.Deny, sim.Expire, sim.NoCapacity, sim.Reject} {
				status, err := call.sendWithFault(t, kind)
				require.NoError(t, err, "%s, %s", name, kind)
				assert.GreaterOrEqual(t, status, http.StatusBadRequest, "%s, %s", name, kind)
			}
		}
	})
}

func TestEveryFrontendExecutesLateAndRepeatedCallsOnTheFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, call := range listFrontendCalls() {
			earlierCount := len(call.cloud.ListCalls())
			_, err := call.sendWithFault(t, sim.Late)
			require.Error(t, err, name)

			status, err := call.sendWithFault(t, sim.Repeat)
			require.NoError(t, err, name)
			assert.Equal(t, http.StatusOK, status, name)
			assert.Len(t, call.cloud.ListCalls(), earlierCount+2, name)

			time.Sleep(time.Hour + time.Second)
			assert.Len(t, call.cloud.ListCalls(), earlierCount+3, name)
		}
	})
}
