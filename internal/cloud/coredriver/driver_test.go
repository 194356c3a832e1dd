package coredriver_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/cloudtest"
	"github.com/berth/berth/internal/cloud/coredriver"
	"github.com/berth/berth/internal/plan/plantest"
)

func TestConformance(t *testing.T) {
	driver := coredriver.New()
	cloudtest.Run(t, cloudtest.Harness{
		Evaluator: plantest.Evaluator,
		Driver:    driver,
		NewServer: func(_ *testing.T, name string) string { return driver.AddServer(name) },
		NewVolume: func(_ *testing.T, name string) string { return driver.AddVolume(name) },
		AbsentIDs: cloudtest.AbsentIDs{Server: "absent", Volume: "absent"},
	})
}

func TestDriverHasNoCapability(t *testing.T) {
	assert.Empty(t, cloud.GetCapabilities(coredriver.New()))
}
