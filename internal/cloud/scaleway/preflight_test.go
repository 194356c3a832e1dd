package scaleway_test

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/scalewaysim"
	"github.com/berth/berth/internal/sim/simtest"
)

// listDocumentedSetsExcept returns the permission sets of the policy in the manual, without the excluded one.
func listDocumentedSetsExcept(t *testing.T, excluded string) (sets []string) {
	t.Helper()
	page, err := os.ReadFile("../../../docs/scaleway.md")
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(`permission-set-names\.\d+=(\w+)`).FindAllStringSubmatch(string(page), -1) {
		if match[1] != excluded {
			sets = append(sets, match[1])
		}
	}
	return sets
}

// listReplaceCalls gives the server a route, a flexible address and an encrypted volume, and returns the calls of its cold replace.
func (f fixture) listReplaceCalls() []cloud.Call {
	f.AddRoute(f.serverID, "192.168.0.0/24")
	f.AddAddress(f.serverID)
	volumeID := f.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: f.serverID}}})
	f.SetVolumeKey(volumeID, "key")
	calls := []cloud.Call{
		{Method: cloud.StopServer, Server: f.serverID},
		{Method: cloud.StartServer},
		{Method: cloud.CreateSnapshot, Server: f.serverID, Volume: volumeID},
		{Method: cloud.LaunchServer, Server: f.serverID, Launch: &cloud.LaunchSpec{SourceServerID: f.serverID, Volumes: []cloud.Attachment{{Volume: volumeID}}}},
	}
	for _, address := range f.previewLaunch(cloud.LaunchSpec{}).Addresses {
		calls = append(calls, cloud.Call{Method: cloud.MoveAddress, Server: f.serverID, Address: &address})
	}
	return calls
}

func listFeatures(findings []cloud.Finding) []string {
	return slices.Compact(cloud.MapSlice(findings, func(f cloud.Finding) string { return f.Feature }))
}

// runEveryKindOfCall uses each product in every way that the driver does, and returns the requests that the simulator denied.
func runEveryKindOfCall(t *testing.T, sets []string) (denied []string) {
	t.Helper()
	f := newFixture(t)
	calls, ctx := f.listReplaceCalls(), t.Context()
	primary, route, flexible := f.getAddress(cloud.PrimaryAddress), f.getAddress(cloud.Route), f.getAddress(cloud.PublicAddress)
	var mutex sync.Mutex
	driver, err := openDriver(ctx, simtest.ServeInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response := httptest.NewRecorder()
		f.ServeHTTP(response, r)
		maps.Copy(w.Header(), response.Header())
		w.WriteHeader(response.Code)
		_, _ = response.Body.WriteTo(w)
		mutex.Lock()
		defer mutex.Unlock()
		if response.Code == http.StatusForbidden {
			denied = append(denied, r.Method+" "+r.URL.Path)
		}
	})))
	require.NoError(t, err)
	f.SetPermissionSets(sets...)

	driver.CheckPermissions(ctx, calls)
	driver.CheckQuotas(ctx, calls)
	spec := cloud.LaunchSpec{SourceServerID: f.serverID}
	_, previewErr := driver.PreviewLaunch(ctx, spec)
	_, resizeErr := driver.PreviewResize(ctx, f.serverID, f.Rules().OtherType)
	_, snapshotErr := driver.CreateSnapshot(ctx, cloud.SnapshotSpec{Server: f.serverID, Volume: calls[2].Volume, Token: "token"})
	spec.Addresses = []cloud.Address{primary}
	copyID, launchErr := driver.LaunchServer(ctx, spec)
	err = cmp.Or(
		previewErr, resizeErr, snapshotErr, launchErr,
		driver.StopServer(ctx, f.serverID), driver.MoveAddress(ctx, primary, f.serverID, ""), driver.FinishLaunch(ctx, copyID, spec),
		driver.MoveAddress(ctx, route, f.serverID, copyID), driver.MoveAddress(ctx, flexible, f.serverID, copyID),
		driver.ResizeServer(ctx, f.serverID, f.Rules().OtherType), driver.DeleteServer(ctx, f.serverID),
	)
	if len(denied) == 0 {
		require.NoError(t, err)
	}
	return denied
}

func TestTheDocumentedPolicyIsSufficientAndMinimal(t *testing.T) {
	t.Parallel()
	documented := listDocumentedSetsExcept(t, "")
	assert.Empty(t, runEveryKindOfCall(t, documented))
	for _, set := range documented {
		reduced := listDocumentedSetsExcept(t, set)
		if product, isFull := strings.CutSuffix(set, "FullAccess"); isFull {
			reduced = append(reduced, product+"ReadOnly")
		}
		assert.NotEmpty(t, runEveryKindOfCall(t, reduced), "no call needs %s", set)
	}
}

// The other tests use the simulator's default policy, and so would fail for a call that the manual's does not allow.
func TestTheSimulatorsDefaultPolicyIsTheDocumentedOne(t *testing.T) {
	t.Parallel()
	assert.ElementsMatch(t, listDocumentedSetsExcept(t, ""), scalewaysim.ListDefaultPermissionSets())
}

func TestAMissingPermissionSetIsNamed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	calls := f.listReplaceCalls()
	assert.Empty(t, f.driver.CheckPermissions(t.Context(), calls))
	for _, set := range listDocumentedSetsExcept(t, "") {
		if product, isFull := strings.CutSuffix(set, "FullAccess"); isFull {
			f.SetPermissionSets(append(listDocumentedSetsExcept(t, set), product+"ReadOnly")...)
			assert.Equal(t, []string{set}, listFeatures(f.driver.CheckPermissions(t.Context(), calls)))
		}
	}
	assert.False(t, slices.ContainsFunc(f.ListCalls(), func(call sim.Call) bool { return call.Op.IsMutating() }))
}

func TestWithoutIAMOnlyDeniedReadsAreReported(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	calls := f.listReplaceCalls()
	f.SetTypeQuota(f.Rules().Type, 0)

	f.SetPermissionSets("InstancesReadOnly", "BlockStorageReadOnly")
	assert.Empty(t, f.driver.CheckPermissions(t.Context(), calls))
	assert.Empty(t, f.driver.CheckQuotas(t.Context(), calls))

	f.SetPermissionSets("InstancesReadOnly")
	assert.Equal(t, []string{"BlockStorageFullAccess"}, listFeatures(f.driver.CheckPermissions(t.Context(), calls)))
}

func TestRulesAreEvaluatedConservatively(t *testing.T) {
	t.Parallel()
	const readRule = `{"permission_set_names":["InstancesReadOnly"],"project_ids":["ours"]}`
	for name, c := range map[string]struct {
		rules, userType string
		isMissing       bool
	}{
		"read-only":                 {rules: readRule, isMissing: true},
		"the owner":                 {rules: readRule, userType: "owner"},
		"no rule explains the read": {},
		"all products":              {rules: `{"permission_set_names":["AllProductsFullAccess"],"organization_id":"org"}`},
		"a narrower set":            {rules: readRule + `,{"permission_set_names":["InstancesServerStop"],"project_ids":["ours"]}`},
		"another project":           {rules: readRule + `,{"permission_set_names":["InstancesFullAccess"],"project_ids":["other"]}`, isMissing: true},
		"a conditional denial":      {rules: `{"permission_set_names":["InstancesFullAccess"]},{"permission_set_names":["InstancesFullAccess"],"deny":true,"condition":"x"}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			responses := map[string]string{
				scalewaysim.AccessKey: `{"user_id":"user"}`,
				"user":                fmt.Sprintf(`{"type":%q}`, cmp.Or(c.userType, "member")),
				"groups":              `{"groups":[{"id":"everyone","all_users":true},{"id":"others"}],"total_count":2}`,
				"policies":            `{"policies":[{"id":"ours","group_id":"everyone"},{"id":"theirs","group_id":"others"}],"total_count":2}`,
				"rulesours":           fmt.Sprintf(`{"rules":[%s],"total_count":1}`, cmp.Or(c.rules, "{}")),
				"rulestheirs":         `{"rules":[{"permission_set_names":["InstancesFullAccess"]}],"total_count":1}`,
				path.Base(someID):     `{"server":{"project":"ours"}}`,
			}
			driver := newStubbedDriver(t, func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, responses[path.Base(r.URL.Path)+r.FormValue("policy_id")])
			})

			findings := driver.CheckPermissions(t.Context(), []cloud.Call{{Method: cloud.StopServer, Server: someID}})

			assert.Equal(t, c.isMissing, len(findings) > 0, findings)
		})
	}
}

func TestADisabledKeyIsReported(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	calls := f.listReplaceCalls()
	f.DisableKey("key")

	assert.Equal(t, []cloud.FindingCode{cloud.KeyUnusable}, listCodes(f.driver.CheckPermissions(t.Context(), calls)))
}

func TestTheTypeQuotaCountsALaunchAndAChangeOfType(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	oldType, newType := f.Rules().Type, f.Rules().OtherType
	f.SetTypeQuota(oldType, 1)
	f.SetTypeQuota(newType, 0)
	checkQuotas := func(calls ...cloud.Call) []string {
		return cloud.MapSlice(f.driver.CheckQuotas(t.Context(), calls), func(l cloud.Limit) string {
			return fmt.Sprintf("%s: %d+%d of %d", l.ServerType, l.Used, l.Required, l.Maximum)
		})
	}

	assert.Equal(t, []string{oldType + ": 1+1 of 1"}, checkQuotas(f.listReplaceCalls()...))
	assert.Equal(t, []string{newType + ": 0+1 of 0"}, checkQuotas(
		cloud.Call{Method: cloud.ResizeServer, Server: f.serverID, Type: newType}, cloud.Call{Method: cloud.ResizeServer, Server: f.serverID, Type: oldType},
	))
}
