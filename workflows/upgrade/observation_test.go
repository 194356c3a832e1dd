package upgrade

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/coredriver"
	"github.com/berth/berth/internal/plan"
)

func TestFormat1SentencesGiveTheSamePlan(t *testing.T) {
	t.Parallel()
	const stop = `"attach": {"needs_stop": "it is from the Marketplace"}, `
	for name, c := range map[string]struct {
		targetFields        string
		stoppable, warnings []string
	}{
		"no constraint":  {targetFields: `"safeguards": {}`, stoppable: []string{"a", "b"}},
		"no stop":        {targetFields: `"safeguards": {"no_stop": "it is locked"}`, stoppable: []string{"a"}},
		"a stop erases":  {targetFields: `"safeguards": {"stop_erases": "a disk"}`, stoppable: []string{"a"}},
		"a needed stop":  {targetFields: stop + `"safeguards": {"stop_warnings": ["It {type} costs."]}`, stoppable: []string{"a", "b"}, warnings: []string{"It {type} costs."}},
		"a needless one": {targetFields: `"safeguards": {"stop_warnings": ["It costs."]}`, stoppable: []string{"a", "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			const volumes = `"volumes": [{"id": "v", "state": "ready"}]`
			stored := `{"server": {"id": "a", "state": "running"}, ` + volumes +
				`, "target": {"server": {"id": "b", "state": "running"}, ` + volumes + `, ` + c.targetFields + `}}`
			o := &plan.MoveObservation{}
			require.NoError(t, convertObservation(reading{observation: []byte(stored)}, o, coredriver.New()))

			p, err := plan.ForMove(&api.MoveRequest{AllowStop: true}, o, plan.Origin{})

			require.NoError(t, err)
			assert.ElementsMatch(t, c.stoppable, p.StoppableServers)
			assert.Equal(t, c.warnings, p.Warnings)
		})
	}
}

func TestAnApprovalCoversWhatOnlyTodaysDriversCarryOver(t *testing.T) {
	t.Parallel()
	makePlan := func(state cloud.ServerState, preview cloud.LaunchPreview) plan.Plan {
		preview.Differs, preview.FreeTagCount = true, 50
		o := &plan.ReplaceObservation{Server: cloud.Server{ID: "a", State: state}, Preview: preview}
		o.Capabilities = cloud.Capabilities{cloud.CanLaunch, cloud.CanDeleteServers, cloud.CanMoveAddresses, cloud.CanBalanceLoad}
		request := &api.ReplaceInstanceRequest{Type: "t", SkipSnapshot: true}
		ApplyFormat1Defaults(request)
		p, err := plan.ForReplace(request, o, plan.Origin{})
		require.NoError(t, err)
		return p
	}
	c := &Checkpoint{Plan: new(makePlan(cloud.Running, cloud.LaunchPreview{Findings: []cloud.Finding{{Code: plan.Format1Warning, Reason: "The address changes."}}}))}

	assert.True(t, c.CoversPlan(makePlan(cloud.Running, cloud.LaunchPreview{
		Addresses:   []cloud.Address{{ID: "p", Kind: cloud.PrimaryAddress}, {ID: "r", Kind: cloud.Route}},
		Memberships: []cloud.Membership{{Group: "g", PreventsRename: true}},
	})))
	assert.False(t, c.CoversPlan(makePlan(cloud.Running, cloud.LaunchPreview{Addresses: []cloud.Address{{ID: "public"}}})))
	assert.False(t, c.CoversPlan(makePlan(cloud.Running, cloud.LaunchPreview{Image: "other"})))
	assert.False(t, c.CoversPlan(makePlan(cloud.Stopped, cloud.LaunchPreview{})))
}
