package hostkeys

import (
	"context"
	"errors"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
)

// Store implements ssh.KeyStore for the servers of one cloud.
type Store struct {
	Temporal  client.Client
	TaskQueue string
	// Provider is part of the workflow's ID, and Cloud is not, since two names may mean one account.
	Provider, Cloud string
}

func (s Store) getWorkflowID(serverID string) string {
	return "host-keys/" + s.Provider + "/" + serverID
}

// LoadFingerprints implements ssh.KeyStore. A closed workflow has no keys, so terminating one withdraws them.
func (s Store) LoadFingerprints(ctx context.Context, serverID string) ([]string, error) {
	description, err := s.Temporal.DescribeWorkflow(ctx, s.getWorkflowID(serverID), "")
	if _, isNotFound := errors.AsType[*serviceerror.NotFound](err); isNotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	info := description.RawResponse.GetWorkflowExecutionInfo()
	// A description may be of a run that has just continued as new.
	if status := info.GetStatus(); status != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING && status != enumspb.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW {
		return nil, nil
	}
	var fingerprints []string
	err = converter.GetDefaultDataConverter().FromPayload(info.GetMemo().GetFields()[fingerprintsMemo], &fingerprints)
	return fingerprints, err
}

// SaveFingerprint implements ssh.KeyStore. A server's first key can be read at once, and a later one when a worker has handled the signal.
func (s Store) SaveFingerprint(ctx context.Context, serverID, fingerprint string) error {
	server := Server{Cloud: s.Cloud, ID: serverID}
	options := client.StartWorkflowOptions{
		ID: s.getWorkflowID(serverID), TaskQueue: s.TaskQueue, StaticSummary: "The verified SSH host keys of a server",
		Memo: map[string]any{fingerprintsMemo: []string{fingerprint}},
	}
	_, err := s.Temporal.SignalWithStartWorkflow(ctx, options.ID, addKeySignal, addKeyRequest{Server: server, Fingerprint: fingerprint}, options, WorkflowType, State{Server: server})
	return err
}
