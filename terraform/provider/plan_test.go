package provider

import (
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/api"
)

func TestServicesThatAreNotKnownYetAreValid(t *testing.T) {
	unknown := types.StringUnknown()
	a := attachment{Cloud: unknown, Server: unknown, Volume: unknown, Services: types.ListValueMust(types.StringType, []attr.Value{unknown, unknown})}
	assert.NoError(t, a.buildDetachRequest().Validate())
}

func TestOnlyAConflictingArgumentForcesReplacement(t *testing.T) {
	text, unknown := types.StringValue, types.StringUnknown()
	config := attachment{Cloud: text("aws"), Server: text("i-1"), Volume: text("vol-1")}
	prior := config
	prior.Device, prior.Mount = text("/dev/sdf"), text("/data")
	prior.setIDs("i-1", "vol-1")
	for title, c := range map[string]struct {
		change   func(*attachment, *api.Attachment)
		expected string
	}{
		"nothing": {func(*attachment, *api.Attachment) {}, "[]"},
		"blanks":  {func(a *attachment, _ *api.Attachment) { a.Device, a.Mount = text(""), text(" ") }, "[]"},
		"other spellings": {func(a *attachment, _ *api.Attachment) {
			a.Cloud, a.Server, a.Mount = text("AWS"), text("db"), text("/data/ ")
		}, "[]"},
		"another server":    {func(a *attachment, found *api.Attachment) { a.Server, found.Server = text("db"), "i-2" }, "[server]"},
		"another device":    {func(a *attachment, _ *api.Attachment) { a.Device = text("/dev/sdg") }, "[device]"},
		"an ignored device": {func(a *attachment, found *api.Attachment) { a.Device, found.PicksDevices = text("/dev/sdg"), true }, "[]"},
		"another mount":     {func(a *attachment, _ *api.Attachment) { a.Mount = text("/srv") }, "[mount]"},
		"a link to the mount": {func(a *attachment, found *api.Attachment) {
			a.Mount, found.Mounts = text("/srv"), &api.Mounts{AsWanted: true}
		}, "[]"},
		"another mode":   {func(a *attachment, _ *api.Attachment) { a.ReadOnly = types.BoolValue(true) }, "[read_only]"},
		"unknown values": {func(a *attachment, _ *api.Attachment) { a.Device, a.Mount = unknown, unknown }, "[device,mount]"},
	} {
		desired, found := config, &api.Attachment{Server: "i-1", Volume: "vol-1", Device: "/dev/sdf"}
		c.change(&desired, found)
		assert.Equal(t, c.expected, findConflicts(prior, desired, found).String(), title)
	}
}
