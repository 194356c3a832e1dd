package gce

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/cloud"
)

func TestRequestIDsAreThoseOfFormat1(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		changeID string
		parts    []string
		expected string
	}{
		{"run-1/3", []string{"launch", "token"}, "18a8c645-af6a-543b-9244-38e2b066d626"},
		{"run-1/4", []string{"launch", "token"}, "e0630eb6-99cd-5ae3-9c93-cf3b4e96d5c9"},
		{"run-2/1", []string{"erase", "europe-west1-b/données"}, "220821db-e034-5497-a45c-b7399046a6b8"},
	} {
		assert.Equal(t, c.expected, deriveRequestID(cloud.WithRequestID(t.Context(), c.changeID), c.parts...))
	}
}

func TestRequestsWithoutAChangeIDGetDistinctIDs(t *testing.T) {
	t.Parallel()
	first, second := deriveRequestID(t.Context(), "launch"), deriveRequestID(t.Context(), "launch")
	assert.NotEqual(t, first, second)
}
