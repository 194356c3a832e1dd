package scaleway_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/scaleway"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim/simtest"
)

const someID = "fr-par-1/99999999-9999-4999-8999-999999999999"

// newStubbedDriver returns a driver whose requests go to the handler, which writes JSON, except those with which it reads its account.
func newStubbedDriver(t *testing.T, handle http.HandlerFunc) *scaleway.Driver {
	t.Helper()
	client := simtest.ServeInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if strings.HasSuffix(r.URL.Path, "/security_groups") {
			fmt.Fprint(w, `{"security_groups":[]}`)
			return
		}
		handle(w, r)
	}))
	driver, err := openDriver(t.Context(), client)
	require.NoError(t, err)
	return driver
}

func TestAnUnknownResourceWithoutAUUIDIsNotFound(t *testing.T) {
	t.Parallel()
	driver := newStubbedDriver(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprint(w, `{"type":"unknown_resource","message":"Volume not found"}`)
	})

	err := driver.DetachVolume(t.Context(), cloud.DetachSpec{Server: someID, Volume: someID})

	assert.Equal(t, fault.NotFound, fault.CodeOf(err))
}

func TestTheAPIMetadataIsNeverRequested(t *testing.T) {
	t.Parallel()
	driver := newStubbedDriver(t, func(w http.ResponseWriter, r *http.Request) {
		assert.NotEqual(t, "/metadata", r.URL.Path)
		fmt.Fprint(w, `{"snapshots":[],"total_count":0}`)
	})

	_, err := driver.ListSnapshots(t.Context())

	require.NoError(t, err)
}
