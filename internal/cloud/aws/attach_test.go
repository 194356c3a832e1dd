package aws_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/simtest"
)

func (w testEnv) previewAttach(serverID string, candidates ...cloud.Candidate) (cloud.AttachPreview, error) {
	return plantest.EvaluateAttach(w.t.Context(), w.driver, w.getServer(serverID), candidates)
}

func (w testEnv) addCandidate(v sim.Volume, device string) cloud.Candidate {
	return cloud.Candidate{Volume: w.getVolume(w.Cloud.AddVolume(v)), Device: device}
}

func (w testEnv) attachCandidate(serverID string, c cloud.Candidate) error {
	return w.driver.AttachVolume(w.t.Context(),
		cloud.AttachSpec{Server: serverID, Volume: c.Volume.ID, Device: c.Device, ReadOnly: c.ReadOnly})
}

func TestAttachPreviewRefusesWhatEC2Would(t *testing.T) {
	w := newTestEnv(t)
	nitro, xen := w.Cloud.AddServer(sim.Server{}), w.Cloud.AddServer(sim.Server{Type: ec2sim.XenType})
	w.addVolumeOn(nitro, "/dev/sdf")
	readOnly := w.addCandidate(sim.Volume{}, "/dev/sdg")
	readOnly.ReadOnly = true
	atLimit := sim.Volume{Shared: true}
	for range 16 {
		atLimit.Attachments = append(atLimit.Attachments, sim.Attachment{Server: w.Cloud.AddServer(sim.Server{})})
	}
	for name, c := range map[string]struct {
		server      string
		candidate   cloud.Candidate
		early, late fault.Code
		text        string
	}{
		"another zone":    {nitro, w.addCandidate(sim.Volume{Zone: ec2sim.OtherZone}, "/dev/sdg"), fault.Invalid, fault.Invalid, ec2sim.OtherZone},
		"read-only":       {nitro, readOnly, fault.Invalid, fault.Invalid, "read_only"},
		"a guest's name":  {nitro, w.addCandidate(sim.Volume{}, "/dev/nvme1n1"), fault.Invalid, fault.Invalid, "device name"},
		"the root's name": {nitro, w.addCandidate(sim.Volume{}, "/dev/sda1"), fault.Invalid, fault.DeviceTaken, "device name"},
		"an alias in use": {nitro, w.addCandidate(sim.Volume{}, "xvdf"), fault.Conflict, fault.DeviceTaken, "/dev/sdf"},
		"shared on Xen":   {xen, w.addCandidate(sim.Volume{Shared: true}, "/dev/sdg"), fault.Invalid, fault.Invalid, "Nitro"},
		"a 17th sharer":   {nitro, w.addCandidate(atLimit, "/dev/sdg"), fault.Conflict, fault.Conflict, "16 servers"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := w.previewAttach(c.server, c.candidate)
			requireFault(t, err, c.early, c.text)
			assert.Equal(t, c.late, fault.CodeOf(w.attachCandidate(c.server, c.candidate)))
		})
	}
	assert.Empty(t, w.Cloud.ListChanges())
}

func TestFreeDevicesAvoidAliases(t *testing.T) {
	w := newTestEnv(t)
	server := w.Cloud.AddServer(sim.Server{})
	w.addVolumeOn(server, "/dev/xvdf")
	preview, err := w.previewAttach(server, w.addCandidate(sim.Volume{}, "xvdg"), w.addCandidate(sim.Volume{}, ""))
	require.NoError(t, err)
	assert.Equal(t, "/dev/sdh", preview.FreeDevices[0])

	_, err = w.previewAttach(server, w.addCandidate(sim.Volume{}, "/dev/sdg"), w.addCandidate(sim.Volume{}, "/dev/xvdg"))
	requireFault(t, err, fault.Invalid, "same device")
}

func TestEverySlotCanBeFilledAndNoMore(t *testing.T) {
	for name, c := range map[string]struct {
		machine          string
		interfaces, fits int
	}{
		"shared":                    {"", 0, 26},
		"shared with interfaces":    {"", 2, 24},
		"dedicated with interfaces": {ec2sim.OtherType, 2, 31},
	} {
		simtest.RunInBubble(t, name, func(t *testing.T) {
			w := newTestEnv(t)
			server := w.addServer(sim.Server{Type: c.machine}, ec2sim.InstanceSettings{})
			for range c.interfaces {
				w.AddInterface(server)
			}
			for range c.fits {
				next := w.addCandidate(sim.Volume{}, "")
				preview, err := w.previewAttach(server, next)
				require.NoError(t, err)
				next.Device = preview.FreeDevices[0]
				require.NoError(t, w.attachCandidate(server, next))
			}
			extra := w.addCandidate(sim.Volume{}, "/dev/xvdcz")
			_, err := w.previewAttach(server, extra)
			requireFault(t, err, fault.Conflict, "no slot")
			requireFault(t, w.attachCandidate(server, extra), fault.Conflict, "AttachmentLimitExceeded")
		})
	}
}

func TestMarketplaceVolumeNeedsAStop(t *testing.T) {
	w := newTestEnv(t)
	server, volume := w.Cloud.AddServer(sim.Server{}), w.Cloud.AddVolume(sim.Volume{})
	w.SetVolumeSettings(volume, ec2sim.VolumeSettings{Marketplace: true})
	c := cloud.Candidate{Volume: w.getVolume(volume), Device: "/dev/sdf"}
	preview, err := w.previewAttach(server, c)
	require.NoError(t, err)
	require.Len(t, preview.Findings, 1)
	assert.Equal(t, cloud.AttachNeedsStop, preview.Findings[0].Code)
	assert.Contains(t, plan.DescribeFinding(preview.Findings[0]), volume+" can be attached only to a stopped server, since it has an AWS Marketplace")

	require.Error(t, w.attachCandidate(server, c))
	require.NoError(t, w.driver.StopServer(t.Context(), server))
	require.NoError(t, w.attachCandidate(server, c))
}

func TestUsualAttachPreviewSendsNoRequest(t *testing.T) {
	w := newTestEnv(t)
	server, candidates := w.getServer(w.Cloud.AddServer(sim.Server{})), []cloud.Candidate{w.addCandidate(sim.Volume{}, "")}
	_, err := plantest.EvaluateAttach(t.Context(), w.driver, server, candidates)
	require.NoError(t, err)
	before := len(w.Cloud.ListCalls())
	_, err = plantest.EvaluateAttach(t.Context(), w.driver, server, candidates)
	require.NoError(t, err)
	assert.Len(t, w.Cloud.ListCalls(), before)
}

func TestBusyIsDetachingUntilTheGuestUnmounts(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	w := testEnv{API: api, t: t, driver: newDriver(t, api)} // This test causes an invariant violation on purpose, so it does not use newTestEnv.
	server := w.Cloud.AddServer(sim.Server{})
	volume := w.addVolumeOn(server, "")
	w.Cloud.SetMounted(server, volume, true)
	require.NoError(t, w.driver.DetachVolume(t.Context(), cloud.DetachSpec{Server: server, Volume: volume}))

	assert.Equal(t, cloud.Detaching, w.getServer(server).DataAttachments()[0].State)
	assert.Equal(t, cloud.Detaching, w.getVolume(volume).Attachments[0].State)
	assert.Contains(t, w.getVolume(volume).Detail, "busy")

	w.Cloud.SetMounted(server, volume, false)
	assert.Empty(t, w.getVolume(volume).Attachments)
}

func TestLateDetachDoesNotAffectTheNextHolder(t *testing.T) {
	w := newTestEnv(t)
	former, holder := w.Cloud.AddServer(sim.Server{}), w.Cloud.AddServer(sim.Server{})
	volume := w.addVolumeOn(holder, "")
	err := w.driver.DetachVolume(t.Context(), cloud.DetachSpec{Server: former, Volume: volume})
	requireFault(t, err, fault.Busy, "InvalidAttachment.NotFound")
	assert.Len(t, w.getServer(holder).DataAttachments(), 1)
}

func TestClearedDeleteFlagSavesTheVolume(t *testing.T) {
	w := newTestEnv(t)
	server := w.Cloud.AddServer(sim.Server{})
	volume := w.Cloud.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: server, DeleteWithServer: true}}})
	a, _ := w.getServer(server).FindAttachment(volume)
	require.True(t, a.DeleteWithServer)
	a.DeleteWithServer = false
	require.NoError(t, w.driver.SetDeleteFlag(t.Context(), a))
	require.NoError(t, w.driver.DeleteServer(t.Context(), server))
	assert.Equal(t, cloud.VolumeReady, w.getVolume(volume).State)
}
