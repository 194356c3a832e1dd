//go:build e2e

package terraform_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
)

const dataDir = "/var/lib/postgresql"

// newExampleFixture returns a fixture that also has the real AWS provider, and the text of the new-image example.
func newExampleFixture(t *testing.T) (fixture, string) {
	t.Helper()
	// The long boot makes the AWS provider report the instance as created well before its guest responds.
	f := newFixture(t, berthtest.New(t, "aws", berthtest.WithGuests, func(s *berthtest.Settings) {
		s.Sim.Boot, s.Timing.Boot = sim.NewFixedLatency(13*time.Second), time.Minute
	}))
	example, err := os.ReadFile("../../terraform/examples/new-image/main.tf")
	require.NoError(t, err)
	require.NoError(t, f.tofu.UseEC2(f.Cloud))
	f.tofu.SetVariable("ami", f.Rules().OldImage)
	f.tofu.SetVariable("zone", f.Rules().Zone)
	f.tofu.SetVariable("snapshot", "")
	f.tofu.SetVariable("instance_profile", "")
	return f, string(example)
}

func TestTerraform_ANewImageMovesTheVolume(t *testing.T) {
	t.Parallel()
	f, example := newExampleFixture(t)
	f.writeConfiguration(example)
	f.runApply()
	old := f.readAttachment()
	assert.Equal(t, dataDir, f.Guests.MountPoint(old.ServerID, old.VolumeID))

	f.tofu.SetVariable("ami", f.Rules().NewImage)
	assert.Equal(t, []string{"replace", "replace"}, f.runApply())
	current := f.readAttachment()
	assert.Equal(t, []string{current.ServerID}, f.ListLiveServers())
	assert.Equal(t, f.Rules().NewImage, f.GetServer(current.ServerID).Image)
	assert.Equal(t, dataDir, f.Guests.MountPoint(current.ServerID, old.VolumeID))

	f.AllowVolumeDeletion(old.VolumeID)
	f.runDestroy()
	assert.Empty(t, f.ListLiveServers())
	assert.Empty(t, f.ConsistentView().ListVolumes())
}

const awsAttachment = `resource "aws_volume_attachment" "data" {
  instance_id = aws_instance.db.id
  volume_id   = aws_ebs_volume.data.id
  device_name = "/dev/sdf"
}
`

func TestTerraform_TheGuideMovesToBerthAndFollowsItsReplace(t *testing.T) {
	t.Parallel()
	f, example := newExampleFixture(t)
	resources, _, _ := strings.Cut(example, `resource "berth_attachment"`)
	f.writeConfiguration(resources + awsAttachment)
	_, err := f.tryCommand("apply")
	require.NoError(t, err)
	guide, err := os.ReadFile("../../terraform/docs/guides/moving.md")
	require.NoError(t, err)

	f.writeConfiguration(example + regexp.MustCompile(`(?ms)^removed \{.*?^\}\n`).FindString(string(guide)))
	assert.ElementsMatch(t, []string{"create", "remove"}, f.runApply())
	assert.Equal(t, []int{1, 0}, []int{f.CountCalls(sim.OpAttach), f.CountCalls(sim.OpDetach)})
	old := f.readAttachment()
	assert.Equal(t, "/dev/sdf", old.Device)

	successor := f.Run(f.ReplaceRequest(old.ServerID)).GetServer()
	before := f.CountMutatingCalls()
	f.tofu.SetVariable("ami", f.Rules().NewImage)
	f.runCommand("state", "rm", "aws_instance.db")
	f.runCommand("import", "aws_instance.db", successor)
	f.runApply()
	assert.Equal(t, before, f.CountMutatingCalls())
	assert.Equal(t, attachmentState{ServerID: successor, VolumeID: old.VolumeID, Device: old.Device, Mount: dataDir}, f.readAttachment())

	// After another replace, the blocks in the plan's error do the same as those commands.
	again := f.ReplaceRequest(successor)
	again.Image = f.Rules().OldImage
	successor = f.Run(again).GetServer()
	before = f.CountMutatingCalls()
	f.tofu.SetVariable("ami", again.Image)
	_, _, err = f.tofu.SavePlan(f.Context())
	require.ErrorContains(t, err, "berth has replaced")
	blocks := regexp.MustCompile(`(?s)removed \{.*import \{.*?\}`).FindString(err.Error())
	f.writeConfiguration(strings.NewReplacer(
		"TYPE.OLD_NAME", "aws_instance.db", "TYPE.NEW_NAME", "aws_instance.next", "aws_instance.db", "aws_instance.next", `"aws_instance" "db"`, `"aws_instance" "next"`,
	).Replace(example + blocks + "\n"))
	f.runApply()
	assert.Equal(t, before, f.CountMutatingCalls())
	assert.Equal(t, successor, f.readAttachment().ServerID)
}
