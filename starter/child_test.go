package starter_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/api"
	"github.com/berth/berth/starter"
)

func TestAChildRunsOnTheTaskQueueOfItsContext(t *testing.T) {
	t.Parallel()
	for namedQueue, expected := range map[string]string{"": "staging", "staging": "staging", api.TaskQueue: api.TaskQueue} {
		var suite testsuite.WorkflowTestSuite
		var actual string
		environment := suite.NewTestWorkflowEnvironment()
		environment.SetStartWorkflowOptions(client.StartWorkflowOptions{TaskQueue: "staging"})
		environment.RegisterWorkflowWithOptions(func(ctx workflow.Context, _ converter.RawValue) (converter.RawValue, error) {
			actual = workflow.GetInfo(ctx).TaskQueueName
			return api.Encode(&api.Result{})
		}, workflow.RegisterOptions{Name: api.DestroyWorkflow})

		environment.ExecuteWorkflow(func(ctx workflow.Context) error {
			ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{TaskQueue: namedQueue})
			_, err := starter.ExecuteChildWorkflow(ctx, &api.DestroyRequest{Cloud: "aws", Server: "db"})
			return err
		})

		require.NoError(t, environment.GetWorkflowError())
		assert.Equal(t, expected, actual)
	}
}
