package aws_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
)

const secret = "hunter2"

func generateTags(n int) map[string]string {
	tags := map[string]string{}
	for i := range n {
		tags["tag"+strconv.Itoa(i)] = secret
	}
	return tags
}

func TestLaunchPreviewRefuses(t *testing.T) {
	type spec = cloud.LaunchSpec
	w := newTestEnv(t)
	addSource := func(settings ec2sim.InstanceSettings) string { return w.addServer(sim.Server{}, settings) }
	data := func(id, device string) []cloud.Attachment { return []cloud.Attachment{{Volume: id, Device: device}} }
	plain, secondary := addSource(ec2sim.InstanceSettings{}), addSource(ec2sim.InstanceSettings{SecondaryAddresses: 2})
	atLimit := addSource(ec2sim.InstanceSettings{})
	for range 3 {
		w.AddInterface(atLimit)
	}
	marketplace, shared := w.Cloud.AddVolume(sim.Volume{}), w.Cloud.AddVolume(sim.Volume{Shared: true})
	w.SetVolumeSettings(marketplace, ec2sim.VolumeSettings{Marketplace: true})
	largeServer := w.Cloud.AddServer(sim.Server{Type: ec2sim.OtherType})
	for range 27 {
		w.addVolumeOn(largeServer, "")
	}

	for text, c := range map[string]struct {
		faultCode fault.Code
		spec      spec
	}{
		"i-0fff does not exist":    {fault.NotFound, spec{SourceServerID: "i-0fff"}},
		"was deregistered":         {fault.NotFound, spec{SourceServerID: plain, Image: "ami-0fff"}},
		`image "ne*"`:              {fault.NotFound, spec{SourceServerID: plain, Image: "ne*"}},
		"pending, not available":   {fault.Conflict, spec{SourceServerID: plain, Image: w.AddImage(ec2sim.Image{State: "pending"})}},
		"EBS-backed":               {fault.Invalid, spec{SourceServerID: plain, Image: w.AddImage(ec2sim.Image{InstanceStoreRoot: true})}},
		"is for arm64":             {fault.Invalid, spec{SourceServerID: plain, Image: w.AddImage(ec2sim.Image{Architecture: "arm64"})}},
		"is for x86_64":            {fault.Invalid, spec{SourceServerID: plain, Type: ec2sim.ArmType}},
		"not offered":              {fault.Invalid, spec{SourceServerID: plain, Type: ec2sim.SingleZoneType}},
		"slots for 27":             {fault.Invalid, spec{SourceServerID: largeServer, Type: "m5.large", Volumes: w.getServer(largeServer).DataAttachments()}},
		"has its root at":          {fault.Invalid, spec{SourceServerID: plain, Volumes: data(shared, "/dev/sda")}},
		"Nitro":                    {fault.Invalid, spec{SourceServerID: plain, Type: ec2sim.XenType, Volumes: data(shared, "/dev/sdf")}},
		"Marketplace":              {fault.Invalid, spec{SourceServerID: plain, Volumes: data(marketplace, "/dev/sdf")}},
		"4 network interfaces":     {fault.Invalid, spec{SourceServerID: atLimit}},
		"3 IPv4 addresses":         {fault.Invalid, spec{SourceServerID: secondary, Type: ec2sim.XenType}},
		"needs ENA support":        {fault.Invalid, spec{SourceServerID: plain, Image: w.AddImage(ec2sim.Image{NoENA: true})}},
		"key pair":                 {fault.Conflict, spec{SourceServerID: addSource(ec2sim.InstanceSettings{KeyName: "retired"})}},
		"51 tags":                  {fault.Invalid, spec{SourceServerID: plain, Metadata: generateTags(49), Tags: cloud.Tags{"berth-a": ""}}},
		`"berth-a" is reserved`:    {fault.Invalid, spec{SourceServerID: plain, Metadata: map[string]string{"berth-a": secret}}},
		`"AWS:a" is reserved`:      {fault.Invalid, spec{SourceServerID: plain, Metadata: map[string]string{"AWS:a": secret}}},
		"longer than the 256":      {fault.Invalid, spec{SourceServerID: plain, Metadata: map[string]string{"a": strings.Repeat(secret, 40)}}},
		"user data is 21000 bytes": {fault.Invalid, spec{SourceServerID: plain, UserData: []byte(strings.Repeat(secret, 3000))}},
	} {
		t.Run(text, func(t *testing.T) {
			_, err := plantest.EvaluateLaunch(w.driver.PreviewLaunch(t.Context(), c.spec))
			requireFault(t, err, c.faultCode, text)
			assert.NotContains(t, err.Error(), secret)
		})
	}
	for _, call := range w.Cloud.ListCalls() {
		assert.False(t, call.Op.IsMutating(), call.Name)
	}
}

func TestFreeTagCountCountsOnlyUserTags(t *testing.T) {
	w := newTestEnv(t)
	tags := generateTags(47)
	tags["aws:reserved"], tags["berth-a"] = "", ""
	server := w.Cloud.AddServer(sim.Server{Name: "the 48th", Tags: tags})
	preview, err := plantest.EvaluateLaunch(w.driver.PreviewLaunch(t.Context(), cloud.LaunchSpec{SourceServerID: server}))
	require.NoError(t, err)
	assert.Equal(t, 2, preview.FreeTagCount)
	require.NoError(t, w.driver.SetTags(t.Context(), server, cloud.Tags{"berth-a": "1", "berth-b": "2"}))
	requireFault(t, w.driver.SetTags(t.Context(), server, cloud.Tags{"berth-c": "3"}), fault.Conflict, "TagLimitExceeded")
}

func TestRefusedLaunchQuotesNoSecret(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	driver := newDriver(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("Action") != "RunInstances" {
			api.ServeHTTP(w, r)
			return
		}
		writeAPIError(w, "InvalidParameterValue", "Bad: "+r.FormValue("UserData")+" "+r.FormValue("TagSpecification.1.Tag.2.Value"))
	}))
	_, err := driver.LaunchServer(t.Context(), cloud.LaunchSpec{
		SourceServerID: api.Cloud.AddServer(sim.Server{UserData: secret}), Metadata: map[string]string{"password": secret},
	})
	requireFault(t, err, fault.Invalid, "Bad: [redacted] [redacted]")
}

func writeAPIError(w http.ResponseWriter, code, message string) {
	body := fmt.Sprintf("<Response><Errors><Error><Code>%s</Code><Message>%s</Message></Error></Errors></Response>", code, message)
	http.Error(w, body, http.StatusBadRequest)
}

func TestAnImageOutsideAllowedAMIsInAuditModeIsLaunched(t *testing.T) {
	w := newTestEnv(t)
	image := w.AddImage(ec2sim.Image{IsOutsideAllowedAMIs: true})
	launched, _ := w.launchReplacement(cloud.LaunchSpec{SourceServerID: w.Cloud.AddServer(sim.Server{}), Image: image})
	assert.Equal(t, image, launched.Image)
}

func TestThePreviewReportsUserData(t *testing.T) {
	w := newTestEnv(t)
	with, without := w.Cloud.AddServer(sim.Server{UserData: "#!/bin/sh"}), w.Cloud.AddServer(sim.Server{})
	assert.True(t, w.previewLaunch(cloud.LaunchSpec{SourceServerID: with}).HasUserData)
	assert.True(t, w.previewLaunch(cloud.LaunchSpec{SourceServerID: without, UserData: []byte("#!/bin/sh")}).HasUserData)
	assert.False(t, w.previewLaunch(cloud.LaunchSpec{SourceServerID: with, UserData: []byte{}}).HasUserData)
	assert.False(t, w.previewLaunch(cloud.LaunchSpec{SourceServerID: without}).HasUserData)
}

func TestAnInterfaceIsALossUnlessTheImageConfiguresIt(t *testing.T) {
	w := newTestEnv(t)
	server := w.Cloud.AddServer(sim.Server{})
	w.AddInterface(server)
	for _, c := range []struct {
		image  ec2sim.Image
		isLoss bool
	}{
		{ec2sim.Image{Name: "al2023-ami-2023.6-kernel-6.1-x86_64", OwnerAlias: "amazon"}, false},
		{ec2sim.Image{Name: "al2023-ami-minimal-2023.6-kernel-6.1-x86_64", OwnerAlias: "amazon"}, true},
		{ec2sim.Image{Name: "al2023-ami-2023.6-copy"}, true},
		{ec2sim.Image{Name: "debian-13-amd64", OwnerAlias: "amazon"}, true},
	} {
		codes := listCodes(w.previewLaunch(cloud.LaunchSpec{SourceServerID: server, Image: w.AddImage(c.image)}))
		assert.Equal(t, c.isLoss, slices.Contains(codes, cloud.InterfaceMayBeUnconfigured), c.image.Name)
	}
}

func TestPermissionScopeIgnoresNames(t *testing.T) {
	w := newTestEnv(t)
	getScope := func(name string, settings ec2sim.InstanceSettings) string {
		return w.previewLaunch(cloud.LaunchSpec{SourceServerID: w.addServer(sim.Server{Name: name}, settings)}).PermissionScope
	}
	scope := getScope("db-1", ec2sim.InstanceSettings{})
	assert.Equal(t, scope, getScope("db-2", ec2sim.InstanceSettings{}))
	assert.NotEqual(t, scope, getScope("db-1", ec2sim.InstanceSettings{Subnet: "subnet-7"}))
	assert.NotEqual(t, scope, getScope("db-1", ec2sim.InstanceSettings{ProfileARN: "arn:profile"}))

	server := w.Cloud.AddServer(sim.Server{})
	w.SetVolumeSettings(w.addVolumeOn(server, ""), ec2sim.VolumeSettings{KMSKey: "arn:key"})
	inPlace, err := w.driver.PreviewRoot(t.Context(), cloud.RootSpec{Server: server}, nil)
	require.NoError(t, err)
	assert.NotEqual(t, scope, inPlace.PermissionScope, "the key of a data volume")
	assert.Equal(t, inPlace.PermissionScope, w.previewLaunch(cloud.LaunchSpec{SourceServerID: server}).PermissionScope)
}
