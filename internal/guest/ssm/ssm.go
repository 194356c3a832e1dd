// Package ssm reaches EC2 guests through Systems Manager's Run Command.
package ssm

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"
	"golang.org/x/time/rate"

	"github.com/berth/berth/internal/batch"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

const (
	// deliveryTimeout is the minimum that SSM allows. A command expires only once its execution timeout has passed too.
	deliveryTimeout = 30 * time.Second
	// reportingDelay is how long SSM may take to report a change of a command's status.
	reportingDelay = 15 * time.Second
	// probeDelay is how long a command may be in progress before a probe tests whether the agent responds.
	probeDelay = 10 * time.Second
	// probeTimeout is the execution timeout of a probe, which is a command that does nothing.
	probeTimeout = 10 * time.Second
	// cancelTimeout limits each of the two stages of cancelIfUndelivered.
	cancelTimeout = 5 * time.Second
	// pollsPerSecond is shared by all commands. SSM documents no rate limit for GetCommandInvocation.
	pollsPerSecond = 20
	// Beyond this rate, reads of the agents' status share their requests.
	nodeReadsPerSecond, nodeReadBurst = 4, 20
	// maxNodesPerPage is the API's limit.
	maxNodesPerPage = 50
	nodeReadTimeout = 20 * time.Second
)

// Channel implements guest.Channel.
type Channel struct {
	client *ssm.Client
	ec2    *ec2.Client
	polls  *rate.Limiter
	nodes  *batch.Reader[types.InstanceInformation]
	// startTimeout is how long a command may take to start.
	startTimeout time.Duration
}

// New returns the channel of an account and region.
func New(settings aws.Config, share cloud.RateShare) *Channel {
	c := &Channel{
		client: ssm.NewFromConfig(settings), ec2: ec2.NewFromConfig(settings), polls: share.NewLimiter(pollsPerSecond, pollsPerSecond),
		startTimeout: deliveryTimeout + reportingDelay,
	}
	options := batch.Options{Limiter: share.NewLimiter(nodeReadsPerSecond, nodeReadBurst), BatchSize: maxNodesPerPage, Timeout: nodeReadTimeout}
	c.nodes = batch.New(options, c.describeNodes, func(node types.InstanceInformation) string { return aws.ToString(node.InstanceId) })
	return c
}

// CheckPresent implements guest.Channel. SSM does not list a stopped server, whose channel is thus absent.
func (c *Channel) CheckPresent(ctx context.Context, serverID string) error {
	_, err := c.getAgentStatus(ctx, serverID)
	return err
}

// CheckPresentAfterStart is CheckPresent for a stopped server. It takes a Linux instance
// with an instance profile to have an agent, because SSM shows nothing of it.
func (c *Channel) CheckPresentAfterStart(ctx context.Context, serverID string) error {
	out, err := c.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{serverID}})
	if err != nil {
		return markNotStarted(classifyError(err))
	}
	for _, reservation := range out.Reservations {
		for _, instance := range reservation.Instances {
			if instance.IamInstanceProfile != nil && instance.Platform == "" {
				return nil
			}
		}
	}
	return guest.NewNoChannelError("it runs Windows, or has no instance profile for an SSM agent")
}

// CheckReady implements guest.Channel. It runs a probe, because SSM checks an agent only every
// five minutes, and so still reports it as online after a reboot into an image that has none.
func (c *Channel) CheckReady(ctx context.Context, serverID string) error {
	if err := c.checkOnline(ctx, serverID); err != nil {
		return err
	}
	return c.probeAgent(ctx, serverID)
}

// probeAgent fails unless the agent runs a probe within startTimeout.
func (c *Channel) probeAgent(ctx context.Context, serverID string) error {
	_, err := c.runCommand(ctx, &invocation{serverID: serverID, isProbe: true}, []string{"true"}, probeTimeout)
	return err
}

func (c *Channel) checkOnline(ctx context.Context, serverID string) error {
	status, err := c.getAgentStatus(ctx, serverID)
	if err == nil && status != types.PingStatusOnline {
		return fault.Errorf(fault.Busy, "the SSM agent of %s is not online (its ping status is %s)", serverID, status)
	}
	return err
}

func (c *Channel) getAgentStatus(ctx context.Context, serverID string) (types.PingStatus, error) {
	switch node, err := c.nodes.GetOne(ctx, serverID); {
	case err != nil:
		return "", markNotStarted(fault.From(err))
	case node.InstanceId == nil:
		return "", guest.NewNoChannelError("no SSM agent is registered for it")
	case node.PlatformType != types.PlatformTypeLinux && node.PlatformType != "":
		return "", guest.NewNoChannelError("it runs " + string(node.PlatformType))
	default:
		return node.PingStatus, nil
	}
}

func (c *Channel) describeNodes(ctx context.Context, serverIDs []string) (nodes []types.InstanceInformation, _ error) {
	pages := ssm.NewDescribeInstanceInformationPaginator(c.client, &ssm.DescribeInstanceInformationInput{
		Filters: []types.InstanceInformationStringFilter{{Key: new("InstanceIds"), Values: serverIDs}}, MaxResults: new(int32(maxNodesPerPage)),
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		switch {
		case err != nil:
			return nil, classifyError(err)
		case page.InstanceInformationList == nil:
			return nil, fault.Errorf(fault.Busy, "the reply to DescribeInstanceInformation is not from SSM; check the endpoint and any proxy")
		}
		nodes = append(nodes, page.InstanceInformationList...)
	}
	return nodes, nil
}

// Run implements guest.Channel.
func (c *Channel) Run(ctx context.Context, serverID, script string, timeout time.Duration) (string, error) {
	// An offline agent would be sent the command when it comes back.
	if err := c.checkOnline(ctx, serverID); err != nil {
		return "", err
	}
	return c.runCommand(ctx, &invocation{serverID: serverID}, encodeCommands(script), timeout)
}

func (c *Channel) runCommand(ctx context.Context, command *invocation, lines []string, timeout time.Duration) (string, error) {
	sent, err := c.client.SendCommand(ctx, &ssm.SendCommandInput{
		InstanceIds: []string{command.serverID}, DocumentName: new("AWS-RunShellScript"), Comment: new("berth"),
		TimeoutSeconds: new(int32(deliveryTimeout.Seconds())),
		Parameters: map[string][]string{
			"commands":         lines,
			"executionTimeout": {strconv.Itoa(int(timeout.Seconds()))},
		},
	})
	if err != nil {
		return "", classifyError(err)
	}
	if sent.Command == nil {
		return "", fault.Errorf(fault.Unavailable, "the reply to SendCommand names no command")
	}
	command.id = aws.ToString(sent.Command.CommandId)
	stdout, err := c.awaitCommand(ctx, command, timeout)
	if !command.isDelivered && !command.hasEnded() {
		c.cancelIfUndelivered(context.WithoutCancel(ctx), command)
	}
	return stdout, err
}

// encodeCommands returns the lines of a command that runs script. It is compressed, because SendCommand rejects more than 97 KB,
// and in base64, because SSM would replace any {{ssm:…}} in plain text. It runs only after gzip has verified its length and checksum.
func encodeCommands(script string) []string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write([]byte(script)) // A write to a bytes.Buffer cannot fail.
	_ = writer.Close()
	return []string{
		"script=$(base64 -d <<'END' | gzip -dc", base64.StdEncoding.EncodeToString(compressed.Bytes()), "END",
		`) && printf '%s\n' "$script" | sh`,
	}
}

// invocation is a command, with the status that it last showed, if any.
type invocation struct {
	id, serverID string
	isProbe      bool
	status       types.CommandInvocationStatus
	// isDelivered means that SSM has reported the script's start time, or that the agent has run a later probe.
	// The status InProgress does not prove it, because SSM also reports that while it cannot reach the agent.
	isDelivered bool
	// isAgentUnresponsive means that a probe has not run within startTimeout of this command.
	isAgentUnresponsive bool
}

func (i *invocation) hasEnded() bool {
	return i.status != "" && i.status != types.CommandInvocationStatusPending &&
		i.status != types.CommandInvocationStatusDelayed && i.status != types.CommandInvocationStatusInProgress
}

func (c *Channel) refreshStatus(ctx context.Context, command *invocation) (*ssm.GetCommandInvocationOutput, error) {
	state, err := c.client.GetCommandInvocation(ctx, &ssm.GetCommandInvocationInput{CommandId: &command.id, InstanceId: &command.serverID})
	if err == nil {
		command.status = state.Status
		command.isDelivered = command.isDelivered || aws.ToString(state.ExecutionStartDateTime) != ""
	}
	return state, err
}

// cancelIfUndelivered keeps SSM from delivering a command that nobody waits for. A cancellation would kill a
// script that has started, so it reads the status again, and leaves a script that is in progress on a responsive agent.
func (c *Channel) cancelIfUndelivered(ctx context.Context, command *invocation) {
	readContext, done := context.WithTimeout(ctx, cancelTimeout)
	defer done()
	_, _ = c.refreshStatus(readContext, command) // After a failure, the previous status applies.
	if command.isDelivered || command.hasEnded() {
		return
	}
	if command.status == types.CommandInvocationStatusInProgress && !command.isProbe && !command.isAgentUnresponsive {
		if status, err := c.getAgentStatus(readContext, command.serverID); err != nil || status == types.PingStatusOnline {
			return
		}
	}
	cancelContext, done := context.WithTimeout(ctx, cancelTimeout)
	defer done()
	// The caller's error already says that the command may run.
	_, _ = c.client.CancelCommand(cancelContext, &ssm.CancelCommandInput{CommandId: &command.id})
}

// awaitCommand never reports a command as not started: SSM calls it a delivery timeout
// when an agent stops responding, even if the script had begun.
func (c *Channel) awaitCommand(ctx context.Context, command *invocation, timeout time.Duration) (string, error) {
	const minInterval, maxInterval = 50 * time.Millisecond, 2 * time.Second
	start, deadline := time.Now(), c.startTimeout
	last := "it has not been delivered"
	for time.Since(start) < deadline {
		select {
		case <-time.After(min(minInterval+time.Since(start)/20, maxInterval)):
		case <-ctx.Done():
			return "", ctx.Err()
		}
		if err := c.polls.Wait(ctx); err != nil {
			return "", err
		}
		state, err := c.refreshStatus(ctx, command)
		if err != nil {
			if err = classifyError(err); !fault.CodeOf(err).IsRetryable() {
				return "", fault.Errorf(fault.Unavailable, "a command was sent, but its outcome cannot be read: %v", err)
			}
			last = err.Error()
			continue
		}
		last = "its status is " + string(state.Status)
		switch state.Status {
		case types.CommandInvocationStatusSuccess:
			return aws.ToString(state.StandardOutputContent), nil
		case types.CommandInvocationStatusFailed, types.CommandInvocationStatusTimedOut, types.CommandInvocationStatusCancelled:
			return "", fault.Errorf(fault.Unavailable, "the SSM command %s ended with the status %s: %.400s", command.id,
				aws.ToString(state.StatusDetails), cloud.SanitizeText(aws.ToString(state.StandardErrorContent)))
		case types.CommandInvocationStatusInProgress:
			if !command.isDelivered && !command.isProbe && time.Since(start) >= min(probeDelay, c.startTimeout/2) {
				c.confirmDelivery(ctx, command, start.Add(c.startTimeout))
			}
			if command.isDelivered {
				deadline = c.startTimeout + timeout
			} else {
				last += ", but the agent does not respond"
			}
		}
	}
	return "", fault.Errorf(fault.Unavailable, "the SSM command %s has not ended after %s: %s", command.id, deadline, last)
}

// confirmDelivery probes the agent until the deadline. If the probe fails earlier, as it does when SendCommand
// is throttled, it proves nothing. The script may then be running, so it counts as delivered.
func (c *Channel) confirmDelivery(ctx context.Context, command *invocation, deadline time.Time) {
	// The probe has a timer instead of a deadline, because a rate limiter fails early if it would exceed a deadline.
	probeContext, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(time.Until(deadline), cancel).Stop()
	err := c.probeAgent(probeContext, command.serverID)
	if ctx.Err() == nil {
		command.isAgentUnresponsive = err != nil && !time.Now().Before(deadline)
		command.isDelivered = !command.isAgentUnresponsive
	}
}
