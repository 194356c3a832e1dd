package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func BenchmarkLatency(b *testing.B) {
	c := startProcess(b, "--db", newDBPath(b), "--headless").dialClient(b)
	startWorker(b, c)

	b.Run("ten activities", func(b *testing.B) {
		for b.Loop() {
			runCountTo(b, c, "count", 10)
		}
	})
	b.Run("signal with start to close", func(b *testing.B) {
		for b.Loop() {
			signalWithStart(b, c, "mutex")
		}
	})
	b.Run("query", func(b *testing.B) {
		run, err := c.ExecuteWorkflow(b.Context(), newStartOptions("queried"), awaitFinish)
		require.NoError(b, err)
		for b.Loop() {
			_, err := c.QueryWorkflow(b.Context(), run.GetID(), "", pingQuery)
			require.NoError(b, err)
		}
	})
}
