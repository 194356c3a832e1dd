package plan_test

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

func TestARecordSurvivesInTags(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		record := plan.Record{Token: "t", Running: rapid.Bool().Draw(t, "running")}
		for range rapid.IntRange(0, 40).Draw(t, "volumes") {
			record.Volumes = append(record.Volumes, rapid.Make[plan.RecordedVolume]().Draw(t, "volume"))
		}
		tags := record.EncodeTags()

		read, err := plan.ReadRecord(cloud.Server{Tags: tags})

		require.NoError(t, err)
		require.Equal(t, record, read)
		require.Equal(t, plan.RecordTag, plan.ListRecordKeys(plan.RecordTag, tags)[0])
		for _, value := range tags {
			require.LessOrEqual(t, utf8.RuneCountInString(value), cloud.MaxTagLength)
		}
		delete(tags, plan.RecordTag+"-0")
		_, err = plan.ReadRecord(cloud.Server{Tags: tags})
		require.Equal(t, fault.Conflict, fault.CodeOf(err))
	})
}
