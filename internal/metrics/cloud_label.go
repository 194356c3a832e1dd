package metrics

import (
	"maps"
	"slices"
	"strings"

	"go.temporal.io/sdk/client"
)

const (
	cloudLabel = "cloud"
	// unknownCloud is the label of every cloud that the worker does not serve. A request may
	// name any cloud, and each new value of a label would keep its series until the process ends.
	unknownCloud = "unknown"
)

// SetCloudNames sets the clouds that appear by name in the label "cloud".
func (m *Meter) SetCloudNames(names []string) {
	if m != nil {
		m.cloudNames.Store(&names)
	}
}

func (m *Meter) getCloudNames() []string {
	if names := m.cloudNames.Load(); names != nil {
		return *names
	}
	return nil
}

func (m *Meter) getCloudLabel(name string) string {
	if name = strings.ToLower(name); slices.Contains(m.getCloudNames(), name) {
		return name
	}
	return unknownCloud
}

// cloudLabelHandler applies getCloudLabel to what workflows record. Workflow code cannot read the worker's configuration.
type cloudLabelHandler struct {
	client.MetricsHandler
	meter *Meter
}

func (h cloudLabelHandler) WithTags(tags map[string]string) client.MetricsHandler {
	if name, exists := tags[cloudLabel]; exists {
		tags = maps.Clone(tags)
		tags[cloudLabel] = h.meter.getCloudLabel(name)
	}
	return cloudLabelHandler{h.MetricsHandler.WithTags(tags), h.meter}
}
