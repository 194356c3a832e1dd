package plan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

func TestOnlyAnUnsharedVolumeThatWasCreatedEmptyMayBeFormatted(t *testing.T) {
	request := &api.AttachRequest{Volumes: []*api.AttachVolume{{Id: "v", Mount: "/data", FormatIfBlank: "xfs"}}}
	getRejection := func(volume cloud.Volume) string {
		return plan.ListRequestedMounts(request, plan.Observation{Server: cloud.Server{ID: "s"}, Volumes: []cloud.Volume{volume}})[0].FormatRejection
	}

	assert.Empty(t, getRejection(cloud.Volume{CreatedEmpty: true, Attachments: []cloud.Attachment{{Server: "s"}}}))
	assert.Contains(t, getRejection(cloud.Volume{}), "snapshot")
	assert.Contains(t, getRejection(cloud.Volume{CreatedEmpty: true, Attachments: []cloud.Attachment{{Server: "other", ReadOnly: true}}}), "another server")
}
