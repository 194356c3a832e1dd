//go:build e2e

package real_test

import (
	"context"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/quotasets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/e2e/openstack/testproject"
)

// These name an administrator, because a member cannot set a quota.
const (
	adminUserVariable     = "LAB_ADMIN_USERNAME"
	adminPasswordVariable = "LAB_ADMIN_PASSWORD"
	adminProjectVariable  = "LAB_ADMIN_PROJECT_NAME"
)

func (f *fixture) testSnapshotQuota(t *testing.T) {
	f.exhaustSnapshotQuota(t)
	startTime, metadata := f.runQuery(t, startTimeQuery), f.project.getServer(t, f.primary).Metadata

	message := f.startReplace(t, "--health", passingHealthCheck).requireFailure(t, api.Conflict)

	assert.Contains(t, message, "quota of snapshots is")
	assert.Equal(t, startTime, f.runQuery(t, startTimeQuery), "a refused replace must not restart the database")
	assert.Equal(t, metadata, f.project.getServer(t, f.primary).Metadata)
	require.Equal(t, []string{f.primary}, f.project.listServers(t))
	f.project.requireAttachment(t, f.volume, f.primary)
}

// exhaustSnapshotQuota lowers the project's quota of snapshots to the number in use, until the case ends.
func (f *fixture) exhaustSnapshotQuota(t *testing.T) {
	t.Helper()
	admin := testproject.LogInAs(t,
		testproject.RequireEnv(t, adminUserVariable), testproject.RequireEnv(t, adminPasswordVariable), testproject.RequireEnv(t, adminProjectVariable))
	projectID := f.project.getServer(t, f.primary).TenantID
	usage, err := quotasets.GetUsage(f.ctx, f.project.Cinder, projectID).Extract()
	require.NoError(t, err)
	setQuota := func(limit int) {
		require.NoError(t, quotasets.Update(context.WithoutCancel(f.ctx), admin.Cinder, projectID, quotasets.UpdateOpts{Snapshots: &limit}).Err)
	}
	setQuota(usage.Snapshots.InUse)
	t.Cleanup(func() { setQuota(usage.Snapshots.Limit) })
}
