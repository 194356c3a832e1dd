package fault_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/fault"
)

func TestCodesKeepTheirStoredNamesAndMeanings(t *testing.T) {
	for _, c := range []struct {
		code        fault.Code
		storedName  string
		outcome     fault.Outcome
		isRetryable bool
	}{
		{fault.Invalid, "InvalidRequest", fault.Rejected, false},
		{fault.NotFound, "NotFound", fault.Rejected, false},
		{fault.Conflict, "Conflict", fault.Rejected, false},
		{fault.Denied, "Denied", fault.Rejected, false},
		{fault.Failed, "Failed", fault.Applied, false},
		{fault.TimedOut, "Overdue", fault.Applied, false},
		{fault.Busy, "Refused", fault.Rejected, true},
		{fault.Throttled, "Throttled", fault.Rejected, true},
		{fault.NoCapacity, "NoCapacity", fault.Rejected, true},
		{fault.Expired, "Expired", fault.Rejected, true},
		{fault.WrongAccount, "WrongAccount", fault.Rejected, true},
		{fault.Unavailable, "Unanswered", fault.Unknown, true},
	} {
		err := fault.Errorf(c.code, "volume %s", "data")
		assert.Equal(t, &fault.Error{Code: fault.Code(c.storedName), Outcome: c.outcome, Message: "volume data"}, err)
		assert.Equal(t, c.isRetryable, c.code.IsRetryable(), c.code)
	}
}

func TestWrappedErrorKeepsItsClassification(t *testing.T) {
	cause := fault.New(fault.Denied, "no credentials")
	err := fmt.Errorf("attach: %w", cause)

	assert.Same(t, cause, fault.From(err))
	assert.Equal(t, fault.Denied, fault.CodeOf(err))
	assert.Equal(t, fault.Rejected, fault.OutcomeOf(err))
}

func TestUnclassifiedErrorHasAnUnknownOutcome(t *testing.T) {
	expected := &fault.Error{Code: fault.Unavailable, Outcome: fault.Unknown, Message: "connection reset"}
	assert.Equal(t, expected, fault.From(errors.New("connection reset")))
}

func TestNilIsApplied(t *testing.T) {
	assert.Nil(t, fault.From(nil))
	assert.Empty(t, fault.CodeOf(nil))
	assert.Equal(t, fault.Applied, fault.OutcomeOf(nil))
}

func TestStoredForm(t *testing.T) {
	encoded, err := json.Marshal(fault.New(fault.TimedOut, "still attaching"))

	require.NoError(t, err)
	assert.JSONEq(t, `{"type": "Overdue", "outcome": 2, "message": "still attaching"}`, string(encoded))

	busy := fault.New(fault.GuestBusy, "in use")
	busy.SideEffects = &fault.SideEffects{Restarted: []string{"postgresql"}}
	encoded, err = json.Marshal(busy)

	require.NoError(t, err)
	assert.JSONEq(t, `{"type": "GuestBusy", "message": "in use", "side_effects": {"restarted": ["postgresql"]}}`, string(encoded))
}

func TestSideEffects(t *testing.T) {
	var none *fault.SideEffects
	assert.True(t, none.IsUndone())
	assert.Empty(t, none.Describe())

	effects := &fault.SideEffects{Restarted: []string{"a", "b"}, Remounted: []string{"/data"}}
	assert.True(t, effects.IsUndone())
	assert.Equal(t, "These services were stopped and restarted: a, b. These filesystems were unmounted and mounted again: /data.", effects.Describe())
	assert.False(t, (&fault.SideEffects{Restarting: []string{"a"}}).IsUndone())
	assert.False(t, (&fault.SideEffects{LeftStopped: []string{"a"}}).IsUndone())
}
