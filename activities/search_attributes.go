package activities

import (
	"context"
	"encoding/json"
)

// SearchAttributes tells which of berth's search attributes a namespace has.
type SearchAttributes struct {
	// HasResources covers api.SearchCloud, api.SearchServer and api.SearchVolume, and HasState api.SearchState.
	HasResources bool `json:"resources"`
	HasState     bool `json:"state"`
}

// UnmarshalJSON also accepts a single boolean for HasResources, which is what a rollout of format 1 has in its history.
func (s *SearchAttributes) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &s.HasResources) == nil {
		return nil
	}
	type withoutMethods SearchAttributes
	return json.Unmarshal(data, (*withoutMethods)(s))
}

// HasSearchAttributes reports which of berth's search attributes a workflow may set.
func (a *Activities) HasSearchAttributes(ctx context.Context, _ None) (SearchAttributes, error) {
	return a.GetSearchAttributes(ctx), nil
}
