package ec2sim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// SSM truncates a command's stdout and stderr to these lengths.
const (
	maxStdout = 24_000
	maxStderr = 8_000
)

// probeCommand does nothing, so the simulator runs it without a guest.
const probeCommand = "true"

// maxCommandBytes is SendCommand's limit of 97 KB, which the document and the parameters share.
const maxCommandBytes = 97_000

// A request to SSM has this header, whose value is the prefix followed by the action.
const (
	targetHeader    = "X-Amz-Target"
	ssmTargetPrefix = "AmazonSSM."
)

// AgentUnresponsive has stopped, and SSM, which checks an agent only every five minutes, still reports it as online.
const AgentUnresponsive sim.Agent = "unresponsive"

// systemsManager simulates SSM's Run Command.
type systemsManager struct {
	cloud  *sim.Cloud
	router *router.Router

	// mu guards the fields below. The router holds it during each call.
	mu       sync.RWMutex
	commands map[string]*invocation
	// delayed holds the commands whose agent was offline when they were sent, and that have not started since.
	delayed []*invocation
}

type invocation struct {
	Status, StatusDetails                       string
	ResponseCode                                int
	StandardOutputContent, StandardErrorContent string
	// known is false until the first GetCommandInvocation, which fails in order to simulate SSM's eventual consistency.
	known            bool
	serverID, script string
}

type ssmRequest struct {
	Filters []struct {
		Key    string
		Values []string
	}
	InstanceIDs    []string `json:"InstanceIds"`
	DocumentName   string
	TimeoutSeconds int
	Parameters     struct{ Commands []string }
	CommandID      string `json:"CommandId"`
}

type ssmError struct {
	status  int
	Type    string `json:"__type"`
	Message string
}

func (e *ssmError) Error() string { return e.Type + ": " + e.Message }

// knownSSMErrors has SSM's error for each error of the router that SSM can return.
var knownSSMErrors = map[error]*ssmError{
	router.ErrMalformed:       {http.StatusBadRequest, "SerializationException", ""},
	router.ErrThrottled:       {http.StatusBadRequest, "ThrottlingException", "Rate exceeded"},
	router.ErrUnavailable:     {http.StatusInternalServerError, "InternalServerError", "An error occurred on the server side."},
	router.ErrDenied:          {http.StatusBadRequest, "AccessDeniedException", "The user is not authorized to perform this action."},
	router.ErrUnauthenticated: {http.StatusBadRequest, "ExpiredTokenException", "The security token is expired."},
	router.ErrRejected:        {http.StatusBadRequest, "ValidationException", "The request was rejected."},
}

func newSSMError(errorType string) error {
	return &ssmError{status: http.StatusBadRequest, Type: errorType}
}

func encodeSSMError(_ *router.Request, err error) *router.Response {
	converted := router.ConvertError(err, knownSSMErrors, func(err error) *ssmError {
		return &ssmError{http.StatusInternalServerError, "InternalServerError", err.Error()}
	})
	return newSSMResponse(converted.status, converted)
}

func newSSMResponse[T any](status int, body T) *router.Response {
	encoded := router.NewJSONResponse(status, body)
	encoded.ContentType = "application/x-amz-json-1.1"
	return encoded
}

func newSystemsManager(simulated *sim.Cloud) *systemsManager {
	m := &systemsManager{cloud: simulated, commands: map[string]*invocation{}}
	m.router = router.New(router.Config{Cloud: simulated, Mutex: &m.mu, BeforeCall: m.startDelayedCommands, EncodeError: encodeSSMError})
	m.router.HandleDynamic("/", func(r *router.Request) (sim.Call, router.Handler) {
		call := sim.Call{Op: sim.OpAgent, Name: strings.TrimPrefix(r.Header.Get(targetHeader), ssmTargetPrefix)}
		// As over SSH, a readiness probe is not one of the commands that faults and counts apply to.
		if call.Name == "SendCommand" && !bytes.Contains(r.Body, []byte(`["`+probeCommand+`"]`)) {
			call.Op = sim.OpCommand
		}
		return call, m.handleAction
	})
	return m
}

func (m *systemsManager) handleAction(r *router.Request) (*router.Response, error) {
	var request ssmRequest
	if json.Unmarshal(r.Body, &request) != nil {
		return nil, router.ErrMalformed
	}
	switch r.Call.Name {
	case "DescribeInstanceInformation":
		return m.describeInstances(request)
	case "SendCommand":
		return m.sendCommand(request)
	case "GetCommandInvocation":
		return m.getInvocation(request.CommandID)
	case "CancelCommand":
		return m.cancelCommand(request.CommandID)
	}
	return nil, newSSMError("UnknownOperationException")
}

func (m *systemsManager) getRegisteredServer(id string) (sim.Server, bool) {
	s, _ := m.cloud.ConsistentView().GetServer(id)
	return s, (s.State == sim.Running || s.State == sim.Failed && s.IsHung) && s.Agent != "" && s.Agent != sim.AgentBooting
}

func (m *systemsManager) describeInstances(request ssmRequest) (*router.Response, error) {
	if len(request.Filters) != 1 || request.Filters[0].Key != "InstanceIds" {
		return nil, newSSMError("InvalidFilterKey")
	}
	type node struct {
		ID                       string `json:"InstanceId"`
		PingStatus, PlatformType string
	}
	nodes := []node{}
	for _, id := range request.Filters[0].Values {
		if s, ok := m.getRegisteredServer(id); ok {
			nodes = append(nodes, node{id, selectString(s.Agent == sim.AgentOffline, "ConnectionLost", "Online"), selectString(s.Agent == sim.AgentWindows, "Windows", "Linux")})
		}
	}
	return newSSMResponse(http.StatusOK, struct{ InstanceInformationList []node }{nodes}), nil
}

func (m *systemsManager) sendCommand(request ssmRequest) (*router.Response, error) {
	const minTimeoutSeconds = 30
	if request.DocumentName != "AWS-RunShellScript" || len(request.InstanceIDs) != 1 || request.TimeoutSeconds < minTimeoutSeconds {
		return nil, newSSMError("ValidationException")
	}
	script := strings.Join(request.Parameters.Commands, "\n") + "\n"
	if len(script) > maxCommandBytes {
		return nil, newSSMError("MaxDocumentSizeExceeded")
	}
	s, ok := m.getRegisteredServer(request.InstanceIDs[0])
	if !ok {
		return nil, newSSMError("InvalidInstanceId")
	}
	command := &invocation{
		// SSM reports this status while it tries to deliver a command, as well as while the command runs.
		Status: "InProgress", StatusDetails: "InProgress", ResponseCode: -1,
		serverID: s.ID, script: script,
	}
	if !m.tryToStart(command) {
		m.delayed = append(m.delayed, command)
	}
	var sent struct {
		Command struct {
			ID string `json:"CommandId"`
		}
	}
	sent.Command.ID = fmt.Sprintf("00000000-0000-4000-8000-%012d", len(m.commands))
	m.commands[sent.Command.ID] = command
	return newSSMResponse(http.StatusOK, sent), nil
}

func (m *systemsManager) tryToStart(command *invocation) bool {
	s, _ := m.cloud.ConsistentView().GetServer(command.serverID)
	if s.AcceptsScripts() {
		go m.runCommand(command)
	}
	return s.AcceptsScripts()
}

// startDelayedCommands starts the delayed commands whose agents are online again. A delayed command never expires here,
// because SSM's delivery timeout is longer than any test.
func (m *systemsManager) startDelayedCommands() {
	m.delayed = slices.DeleteFunc(m.delayed, m.tryToStart)
}

// cancelCommand cancels a delayed command. It has no effect on a command that has started.
func (m *systemsManager) cancelCommand(id string) (*router.Response, error) {
	command := m.commands[id]
	if command == nil {
		return nil, newSSMError("InvalidCommandId")
	}
	if i := slices.Index(m.delayed, command); i >= 0 {
		command.Status, command.StatusDetails = "Cancelled", "Cancelled"
		m.delayed = slices.Delete(m.delayed, i, i+1)
	}
	return newSSMResponse(http.StatusOK, struct{}{}), nil
}

func (m *systemsManager) runCommand(command *invocation) {
	var output sim.Output
	if command.script != probeCommand+"\n" {
		output = m.cloud.RunScript(command.serverID, command.script)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	command.Status = selectString(output.Exit == 0, "Success", "Failed")
	command.StatusDetails, command.ResponseCode = command.Status, output.Exit
	command.StandardOutputContent = output.Stdout[:min(len(output.Stdout), maxStdout)]
	command.StandardErrorContent = output.Stderr[:min(len(output.Stderr), maxStderr)]
}

func (m *systemsManager) getInvocation(id string) (*router.Response, error) {
	command := m.commands[id]
	if command == nil || !command.known {
		if command != nil {
			command.known = true
		}
		return nil, newSSMError("InvocationDoesNotExist")
	}
	return newSSMResponse(http.StatusOK, *command), nil
}
