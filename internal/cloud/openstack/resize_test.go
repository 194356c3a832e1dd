package openstack_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

func TestAResizeAwaitsItsConfirmationInTheServersPowerState(t *testing.T) {
	for state, expected := range map[sim.ServerState]cloud.ServerState{sim.Running: cloud.Running, sim.Stopped: cloud.Stopped} {
		f, ctx := newFixture(t, sim.Options{}), t.Context()
		id := f.Cloud.AddServer(sim.Server{State: state})
		f.EditServer(id, func(s *openstacksim.ServerSettings) { s.AutoDiskConfig = true })
		assertServer := func(machineType string, isUnconfirmed bool) {
			t.Helper()
			s := f.getServer(id)
			assert.Equal(t, cloud.Server{State: expected, Type: machineType, HasUnconfirmedResize: isUnconfirmed},
				cloud.Server{State: s.State, Type: s.Type, HasUnconfirmedResize: s.HasUnconfirmedResize})
		}

		require.NoError(t, f.driver.ResizeServer(ctx, id, openstacksim.OtherType))
		assertServer(openstacksim.OtherType, true)
		requireFault(t, f.driver.SetTags(ctx, id, cloud.Tags{"berth-a": "b"}), fault.Busy, "resized")
		require.NoError(t, f.driver.RevertResize(ctx, id))
		assertServer(f.Cloud.Rules().Type, false)

		require.NoError(t, f.driver.ResizeServer(ctx, id, openstacksim.OtherType))
		require.NoError(t, f.driver.ConfirmResize(ctx, id))
		assertServer(openstacksim.OtherType, false)
		requireFault(t, f.driver.ConfirmResize(ctx, id), fault.Busy, "confirmResize")
		requireFault(t, f.driver.ResizeServer(ctx, id, openstacksim.OtherType), fault.Busy, "must change flavor")
		assert.True(t, f.getSettings(id).AutoDiskConfig)
	}
}

func TestAResizeThatTheHostFailsIsInTheActionLog(t *testing.T) {
	f := newFixture(t, sim.Options{})
	id := f.Cloud.AddServer(sim.Server{Type: openstacksim.OtherType, LocalRoot: true})
	require.NoError(t, f.driver.ResizeServer(t.Context(), id, f.Cloud.Rules().Type))

	assert.Equal(t, openstacksim.OtherType, f.getServer(id).Type)
	reason, err := f.driver.GetResizeFailure(t.Context(), id)
	require.NoError(t, err)
	assert.Contains(t, reason, "Nova's action resize")
}

func TestPreviewResize(t *testing.T) {
	type site = openstacksim.Deployment
	const small, large = "m1.small", openstacksim.OtherType
	for name, c := range map[string]struct {
		from, to   string
		localRoot  bool
		site       func(*site)
		code       fault.Code
		substring  string
		isSameType bool
	}{
		"by ID":                       {from: small, to: "4"},
		"the same":                    {from: small, to: "2", isSameType: true},
		"the same, retired":           {from: small, to: small, site: func(s *site) { s.Flavors = s.Flavors[1:] }, isSameType: true},
		"down on a boot volume":       {from: large, to: small},
		"down from a deleted image":   {from: large, to: small, site: func(s *site) { s.Images = nil }},
		"just enough cores":           {from: small, to: large, site: func(s *site) { s.Quota.Cores = 4 }},
		"a missing flavor":            {from: small, to: "absent", code: fault.NotFound, substring: "absent"},
		"a smaller root disk":         {from: large, to: small, localRoot: true, code: fault.Invalid, substring: "root disk from 80 to 20 GB"},
		"a smaller ephemeral disk":    {from: "d1.small", to: large, code: fault.Invalid, substring: "ephemeral disk"},
		"too little memory":           {from: large, to: small, site: func(s *site) { s.Images[0].MinRAMMB = 4096 }, code: fault.Invalid, substring: "4096 MB"},
		"a name that is not unique":   {from: small, to: "4", site: func(s *site) { s.Flavors[2].Name = large }, code: fault.Invalid, substring: "not unique"},
		"too few cores":               {from: small, to: large, site: func(s *site) { s.Quota.Cores = 3 }, code: fault.Conflict, substring: "cores"},
		"too little RAM for a revert": {from: large, to: small, site: func(s *site) { s.Quota.RAMMB = 4096 }, code: fault.Conflict, substring: "8192"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, sim.Options{})
			id := f.Cloud.AddServer(sim.Server{Type: c.from, LocalRoot: c.localRoot})
			if c.site != nil {
				f.EditDeployment(c.site)
			}
			preview, err := plantest.EvaluateLaunch(f.driver.PreviewResize(t.Context(), id, c.to))
			if c.code != "" {
				requireFault(t, err, c.code, c.substring)
				return
			}
			require.NoError(t, err)
			if assert.Equal(t, !c.isSameType, preview.Differs); preview.Differs {
				require.NoError(t, f.driver.ResizeServer(t.Context(), id, preview.Type))
			}
			assert.Equal(t, preview.Type, f.getServer(id).Type)
		})
	}
}

func TestAResizeKeepsTheImageThatAFailedRebuildHasHidden(t *testing.T) {
	f, ctx := newFixture(t, sim.Options{}), t.Context()
	forward, _ := f.newRootSpecs(sim.Running)
	f.reimageWithFailure(forward, openstacksim.ImageUnreadable)
	require.NoError(t, f.driver.RemoveTags(ctx, forward.Server, []string{cloud.ReimagedTag}))

	require.NoError(t, f.driver.ResizeServer(ctx, forward.Server, openstacksim.OtherType))
	f.EditServer(forward.Server, func(s *openstacksim.ServerSettings) { s.LaunchedAt = s.LaunchedAt.Add(time.Hour) })

	assert.Equal(t, f.Cloud.Rules().OldImage, f.getServer(forward.Server).Image)
}
