package scaleway_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/scalewaysim"
)

func TestAResizeNeedsAStoppedServer(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	preview, err := plantest.EvaluateLaunch(f.driver.PreviewResize(t.Context(), f.serverID, strings.ToLower(f.Rules().OtherType)))
	require.NoError(t, err)
	assert.True(t, preview.Differs)
	assert.Equal(t, fault.Busy, fault.CodeOf(f.driver.ResizeServer(t.Context(), f.serverID, preview.Type)))
	require.NoError(t, f.StopServer(f.serverID))

	require.NoError(t, f.driver.ResizeServer(t.Context(), f.serverID, preview.Type))

	server, _ := f.ConsistentView().GetServer(f.serverID)
	assert.Equal(t, f.Rules().OtherType, server.Type)
}

func TestAnIncompatibleTypeIsRejectedByThePreview(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.AddVolume(sim.Volume{Local: true, Attachments: []sim.Attachment{{Server: f.serverID}}})
	previewResize := func(typeName string) error {
		_, err := plantest.EvaluateLaunch(f.driver.PreviewResize(t.Context(), f.serverID, typeName))
		return err
	}

	require.ErrorContains(t, previewResize(scalewaysim.ARMType), "arm64")
	require.ErrorContains(t, previewResize(scalewaysim.BlockOnlyType), "8 GB of local storage")
	require.ErrorContains(t, previewResize(scalewaysim.RetiredType), "end of service")
	assert.Equal(t, fault.NotFound, fault.CodeOf(previewResize("NO-SUCH-TYPE")))

	f.serverID = f.AddServer(sim.Server{})
	require.ErrorContains(t, previewResize(scalewaysim.WindowsType), "operating system")
	f.UpdateSettings(f.serverID, func(s *scalewaysim.Settings) { s.PlacementGroup = otherNetwork })
	require.ErrorContains(t, previewResize(f.Rules().OtherType), "placement group")
	require.NoError(t, previewResize(f.Rules().Type), "its own type")
}

func TestPreviewsReportARetiredOldTypeAndAShortage(t *testing.T) {
	t.Parallel()
	f := newFixture(t)

	preview, err := f.driver.PreviewResize(t.Context(), f.AddServer(sim.Server{Type: scalewaysim.RetiredType}), scalewaysim.ScarceType)

	require.NoError(t, err)
	assert.Equal(t, []cloud.FindingCode{cloud.ResizeIrreversible, cloud.TypeOutOfStock}, listCodes(preview.Findings))
	assert.Contains(t, listCodes(f.previewLaunch(cloud.LaunchSpec{Type: scalewaysim.ScarceType}).Findings), cloud.TypeOutOfStock)
}
