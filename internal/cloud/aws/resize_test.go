package aws_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
)

func TestResizeNeedsAStoppedServerAndKeepsItsDisks(t *testing.T) {
	w, ctx := newTestEnv(t), t.Context()
	id := w.Cloud.AddServer(sim.Server{})
	before := w.getServer(id)
	preview, err := plantest.EvaluateLaunch(w.driver.PreviewResize(ctx, id, ec2sim.OtherType))
	require.NoError(t, err)
	assert.True(t, preview.Differs)
	assert.Empty(t, preview.Findings)

	requireFault(t, w.driver.ResizeServer(ctx, id, preview.Type), fault.Busy, "IncorrectInstanceState")
	require.NoError(t, w.driver.StopServer(ctx, id))
	require.NoError(t, w.driver.ResizeServer(ctx, id, preview.Type))
	require.NoError(t, w.driver.StartServer(ctx, id))

	before.Type = ec2sim.OtherType
	assert.Equal(t, before, w.getServer(id))
}

func TestResizePreviewRefusesAnIncompatibleType(t *testing.T) {
	type settings = ec2sim.InstanceSettings
	w := newTestEnv(t)
	addServer := func(s settings) string { return w.addServer(sim.Server{}, s) }
	plain, sharing, full := addServer(settings{}), addServer(settings{}), w.Cloud.AddServer(sim.Server{Type: ec2sim.OtherType})
	w.Cloud.AddVolume(sim.Volume{Shared: true, Attachments: []sim.Attachment{{Server: sharing}}})
	for range 27 {
		w.addVolumeOn(full, "")
	}
	for text, c := range map[string]struct {
		faultCode           fault.Code
		server, machineType string
	}{
		"does not exist":    {fault.NotFound, plain, "m0.none"},
		"is for x86_64":     {fault.Invalid, plain, ec2sim.ArmType},
		"not offered":       {fault.Invalid, plain, ec2sim.SingleZoneType},
		"Spot":              {fault.Invalid, addServer(settings{Spot: ec2sim.PersistentSpot}), ec2sim.OtherType},
		"hibernation":       {fault.Invalid, addServer(settings{Hibernation: true}), ec2sim.OtherType},
		"cr-1":              {fault.Invalid, addServer(settings{CapacityReservation: "cr-1"}), ec2sim.OtherType},
		"needs ENA support": {fault.Invalid, w.Cloud.AddServer(sim.Server{Type: ec2sim.XenType}), ec2sim.OtherType},
		"boot mode uefi":    {fault.Invalid, addServer(settings{BootMode: "uefi"}), ec2sim.XenType},
		"EBS optimisation":  {fault.Invalid, addServer(settings{EBSOptimized: true}), ec2sim.XenType},
		"Enclaves":          {fault.Invalid, addServer(settings{Enclave: true}), ec2sim.XenType},
		"NitroTPM":          {fault.Invalid, addServer(settings{TPM: true}), ec2sim.XenType},
		"3 IPv4 addresses":  {fault.Invalid, addServer(settings{SecondaryAddresses: 2}), ec2sim.XenType},
		"Multi-Attach":      {fault.Invalid, sharing, ec2sim.XenType},
		"slots for 27":      {fault.Conflict, full, ec2sim.LargeType},
	} {
		t.Run(text, func(t *testing.T) {
			_, err := plantest.EvaluateLaunch(w.driver.PreviewResize(t.Context(), c.server, c.machineType))
			requireFault(t, err, c.faultCode, text)
		})
	}
}

func TestResizePreviewReportsWhatChanges(t *testing.T) {
	w := newTestEnv(t)
	server := w.addServer(sim.Server{}, ec2sim.InstanceSettings{Cores: 1, ThreadsPerCore: 1})
	for machineType, expected := range map[string][]cloud.FindingCode{ec2sim.XenType: {cloud.FeatureLost, cloud.DisksRenamed}, ec2sim.LargeType: nil} {
		preview, err := plantest.EvaluateLaunch(w.driver.PreviewResize(t.Context(), server, machineType))
		require.NoError(t, err)
		assert.Equal(t, expected, listCodes(preview), machineType)
	}
}
