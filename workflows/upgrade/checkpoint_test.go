package upgrade_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/upgrade"
)

func TestAnApprovalOfAPlanWithIDsCoversTheSamePlanWithNames(t *testing.T) {
	t.Parallel()
	newPlan := func(serverID string) plan.Plan {
		return plan.Plan{Steps: []plan.Step{{Title: "stop " + serverID}}, Warnings: []string{"A stop gives up the capacity of " + serverID + "."}}
	}
	checkpoint := upgrade.Checkpoint{Plan: new(newPlan("i-1"))}

	assert.True(t, checkpoint.CoversPlan(newPlan("i-1").ApplyNames(plan.Names{"i-1": "db"})))
	assert.False(t, checkpoint.CoversPlan(newPlan("i-2").ApplyNames(plan.Names{"i-2": "db"})), "another server has the name")
}
