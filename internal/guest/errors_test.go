package guest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

func TestFailureRecordsBecomeFaults(t *testing.T) {
	for kind, code := range map[string]fault.Code{
		"busy": fault.GuestBusy, "unfit": fault.GuestUnsupported, "refused": fault.Conflict, "invalid": fault.Invalid,
		"missing": fault.NotFound, "mismatch": fault.Mismatch, "later": fault.Busy,
	} {
		_, err := guest.ParseResponse("failure " + kind + " the cause\n")
		expected := &fault.Error{Code: code, Outcome: fault.Rejected, Message: "the cause"}
		assert.Equal(t, expected, err)

		_, err = guest.ParseResponse("restarted postgresql\nremounted /data\nfailure " + kind + " the cause\n")
		expected.SideEffects = &fault.SideEffects{Restarted: []string{"postgresql"}, Remounted: []string{"/data"}}
		assert.Equal(t, expected, err)
	}
}

func TestFailedAndUnknownKindsCountAsApplied(t *testing.T) {
	for _, kind := range []string{"failed", "unknown"} {
		_, err := guest.ParseResponse("restarted postgresql\nfailure " + kind + " the cause\n")
		assert.Equal(t, &fault.Error{Code: fault.Failed, Outcome: fault.Applied, Message: "the cause"}, err)
	}
}

func TestAbsentChannelIsNoChannel(t *testing.T) {
	_, err := guest.ParseResponse("failure absent it is a container\n")
	assert.Equal(t, &fault.Error{Code: fault.NoChannel, Message: "there is no channel to the guest: it is a container"}, err)
	assert.Equal(t, fault.NoChannel, fault.CodeOf(guest.None{}.CheckReady(t.Context(), "server")))
}
