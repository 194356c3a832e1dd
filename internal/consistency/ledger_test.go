package consistency_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
)

const window = 5 * time.Minute

var epoch = time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)

func withStatus(e consistency.Expectation, status consistency.Status) consistency.Expectation {
	e.Status = status
	return e
}

func TestIsContradictedByServer(t *testing.T) {
	t.Parallel()
	stop, attach := consistency.ExpectPower("a", cloud.Stopped), consistency.ExpectAttachment("a", "v", true)
	newServer := func(state cloud.ServerState, attachment cloud.AttachmentState) cloud.Server {
		server := cloud.Server{ID: "a", State: state, Tags: cloud.Tags{"berth-record": "1"}}
		if attachment != "" {
			server.Attachments = []cloud.Attachment{{Server: "a", Volume: "v", State: attachment}}
		}
		return server
	}
	for name, c := range map[string]struct {
		expectation    consistency.Expectation
		server         cloud.Server
		isContradicted bool
	}{
		"running after a stop":            {stop, newServer(cloud.Running, ""), true},
		"stopping after a stop":           {stop, newServer(cloud.Stopping, ""), false},
		"stopping after a completed stop": {withStatus(stop, consistency.Completed), newServer(cloud.Stopping, ""), true},
		"another server":                  {stop, cloud.Server{ID: "b", State: cloud.Running}, false},
		"no volume after an attach":       {attach, newServer(cloud.Running, ""), true},
		"a task after an attach":          {attach, newServer(cloud.Working, ""), false},
		"attaching after the end":         {withStatus(attach, consistency.Completed), newServer(cloud.Running, cloud.Attaching), true},
		"attached after a detach":         {consistency.ExpectAttachment("a", "v", false), newServer(cloud.Running, cloud.Attached), true},
		"listed after a delete":           {consistency.ExpectExistence("a", false), newServer(cloud.Stopped, ""), true},
		"the tag that was set":            {consistency.ExpectTag("a", "berth-record", "1"), newServer(cloud.Running, ""), false},
		"a tag that was removed":          {consistency.ExpectTag("a", "berth-record", ""), newServer(cloud.Running, ""), true},
	} {
		assert.Equal(t, c.isContradicted, c.expectation.IsContradictedByServer(c.server), name)
	}
}

// The model is the list of all changes, with no entry ever replaced.
func TestLedgerAgreesWithTheHistoryOfChanges(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		type change struct {
			isAttached bool
			at         time.Time
		}
		ledger, now, histories := consistency.Ledger{Window: window}, epoch, map[string][]change{}
		for range rapid.IntRange(1, 30).Draw(t, "changeCount") {
			now = now.Add(time.Duration(rapid.IntRange(0, 400).Draw(t, "seconds")) * time.Second)
			volume, isAttached := rapid.SampledFrom([]string{"v", "w"}).Draw(t, "volume"), rapid.Bool().Draw(t, "isAttached")
			expectation := consistency.ExpectAttachment("a", volume, isAttached)
			ledger.Add(expectation, now)

			entry, ok := ledger.Get(expectation.Key)
			require.True(t, ok)
			assert.Equal(t, expectation.Value, entry.Value)
			recent := cloud.FilterSlice(histories[volume], func(c change) bool { return now.Sub(c.at) < window })
			if len(cloud.FilterSlice(recent, func(c change) bool { return c.isAttached != isAttached })) > 0 {
				assert.True(t, entry.IsReversal, "the opposite change is within the window")
			} else if len(recent) == 0 {
				assert.False(t, entry.IsReversal, "no change is within the window")
			}
			histories[volume] = append(histories[volume], change{isAttached, now})
		}
		assert.LessOrEqual(t, len(ledger.Entries), len(histories))
		assert.Empty(t, ledger.SelectEntries(now.Add(window), func(consistency.Expectation) bool { return true }))
	})
}

func TestMergeKeepsTheLaterChange(t *testing.T) {
	t.Parallel()
	earlier, later := consistency.Ledger{Window: window}, consistency.Ledger{Window: window}
	earlier.Add(consistency.ExpectPower("a", cloud.Stopped), epoch)
	later.Add(consistency.ExpectPower("a", cloud.Running), epoch.Add(time.Second))

	later.MergeEntries(earlier.Entries)
	earlier.MergeEntries(later.Entries)

	assert.Equal(t, later, earlier)
	assert.Equal(t, string(cloud.Running), earlier.Entries[0].Value)
}
