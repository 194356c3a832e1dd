package render

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/api"
)

func TestNotesThatRepeatForEachServerOfARolloutAppearOnce(t *testing.T) {
	t.Parallel()
	notes := mergeNotes([]*api.Result{
		{Warnings: []string{"The address 10.0.0.1 stays with i-0a1.", "The cloud picks device names."}},
		{Warnings: []string{"The address 10.0.0.2 stays with i-0b2.", "The cloud picks device names.", "Server i-0b2 is a Spot Instance."}},
	})

	assert.Equal(t, []string{
		"The address 10.0.0.1 stays with i-0a1. (And 1 more like it, which --json lists.)", "The cloud picks device names.", "Server i-0b2 is a Spot Instance.",
	}, notes)
}
