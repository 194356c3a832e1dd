package activities

import (
	"context"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

// BaselineQuery asks whether servers are as an operation found them.
type BaselineQuery struct {
	Scope
	Baselines []plan.Baseline `json:"baselines"`
}

// CompareWithBaseline returns a description of each difference.
func (a *Activities) CompareWithBaseline(ctx context.Context, in BaselineQuery) (differences []string, err error) {
	driver, err := a.Clouds.GetDriver(ctx, in.Cloud)
	if err != nil {
		return nil, err
	}
	for _, baseline := range in.Baselines {
		server, err := readUntilExpected(a.Timing, func() (cloud.Server, error) { return getServer(ctx, driver, baseline.Server) },
			func(s cloud.Server) bool { return len(baseline.ListDifferences(s)) == 0 })
		if err != nil {
			return nil, err
		}
		differences = append(differences, baseline.ListDifferences(server)...)
	}
	return differences, nil
}
