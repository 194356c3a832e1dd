package worker

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/cloud/openstack"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest/hostkeys"
	"github.com/berth/berth/internal/sim/simtest"
)

func TestTheRateShareBoundsRepeatedAttemptsToOpenACloud(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loginCount atomic.Int64
		client := simtest.ServeInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			loginCount.Add(1)
			w.WriteHeader(http.StatusUnauthorized)
		}))
		credentials := &openstack.Credentials{AuthURL: simtest.URL + "/v3", Username: "user", Password: "wrong", Project: "project"}
		config := Cloud{OpenStack: &openstack.Config{Credentials: credentials, Client: client}, RateShare: 0.01}
		all := newClouds(map[string]Cloud{"lab": config}, hostkeys.Store{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()

		var codes []fault.Code
		for range 4 {
			_, err := all.GetDriver(ctx, "lab")
			codes = append(codes, fault.CodeOf(err))
		}

		assert.Equal(t, []fault.Code{fault.Denied, fault.Denied, fault.Throttled, fault.Throttled}, codes)
		assert.EqualValues(t, 2, loginCount.Load())
	})
}
