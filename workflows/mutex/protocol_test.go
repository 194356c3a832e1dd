package mutex

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAWaitForALockIsShownOnlyWithSomeoneAhead(t *testing.T) {
	t.Parallel()
	own, other := &Request{WorkflowID: "own"}, &Request{WorkflowID: "other"}
	for _, c := range []struct {
		status   Status
		expected string
	}{
		{Status{}, ""},
		{Status{Next: []string{"own", "later"}}, ""},
		{Status{Holder: own, Next: []string{"later"}}, ""},
		{Status{Holder: other, Next: []string{"earlier", "own", "later"}}, "the lock on server i-1, behind other, earlier"},
		{Status{PendingRestart: &PendingRestart{}, Next: []string{"own"}}, "server i-1 to start again after another operation has stopped it"},
		{Status{IsSettling: true, Next: []string{"own"}}, "the last change of a terminated operation to server i-1 to end"},
	} {
		assert.Equal(t, c.expected, c.status.describeWait(Resource{Kind: Server, ID: "i-1"}, "own"))
	}
}
