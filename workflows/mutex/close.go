package mutex

import (
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/workflows/internal/call"
)

// AwaitRunClose lets another workflow than a mutex wait until a run has closed.
func AwaitRunClose(ctx workflow.Context, reader *call.Reader, run Run) error {
	_, err := reader.AwaitResult(ctx, awaitClose, run)
	return err
}
