package plan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

func TestNamesReplaceOnlyWholeIDsOutsideCommands(t *testing.T) {
	t.Parallel()
	names := plan.Names{"i-1": "db", "zone-a/data": "data"}
	for text, expected := range map[string]string{
		"server i-1: not i-12, but i-1.":           "server db (i-1): not i-12, but db.",
		"run `unlock i-1`, since i-1 is locked":    "run `unlock i-1`, since db (i-1) is locked",
		"volume zone-a/data of arn:instance/i-1 x": "volume zone-a/data of arn:instance/i-1 x",
	} {
		assert.Equal(t, expected, names.AnnotateIDs(text))
	}
	assert.Equal(t, "detach data from db", names.SubstituteIDs("detach zone-a/data from i-1"))
	assert.Equal(t, fault.Busy, fault.CodeOf(names.AnnotateError(fault.New(fault.Busy, "server i-1 is starting"))))
}

func TestNamesAreThoseThatTheRequestUses(t *testing.T) {
	t.Parallel()
	o := &plan.Observation{Server: cloud.Server{ID: "i-1", Name: "db"}, Volumes: []cloud.Volume{
		{ID: "v-1", Name: "data"}, {ID: "v-2", Name: "log"}, {ID: "v-3", Name: "same"}, {ID: "v-4", Name: "same"}, {ID: "v-5"},
	}}

	assert.Equal(t, plan.Names{"v-1": "data"}, plan.NewNames(o, []string{"i-1"}, []string{"data", "v-2"}))
	assert.Equal(t, plan.Names{"i-1": "db", "v-1": "data"}, plan.NewNames(o, []string{"db"}, []string{"v-2"}))
}
