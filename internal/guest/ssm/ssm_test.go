package ssm

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/simtest"
)

// fixture is a channel to one simulated server, whose scripts last until the test ends.
type fixture struct {
	*sim.Cloud
	t       *testing.T
	channel *Channel
	server  string
}

func newFixture(t *testing.T) fixture {
	api := ec2sim.New(sim.Options{})
	var whole cloud.RateShare
	w := fixture{Cloud: api.Cloud, t: t, server: api.Cloud.AddServer(sim.Server{Agent: sim.AgentOnline}), channel: New(aws.Config{
		Region: ec2sim.Region, BaseEndpoint: new(simtest.URL), HTTPClient: &http.Client{Transport: simtest.ServeInMemory(t, api).Transport},
		Retryer:     func() aws.Retryer { return aws.NopRetryer{} },
		Credentials: credentials.NewStaticCredentialsProvider(ec2sim.AccessKeyID, ec2sim.SecretAccessKey, ""),
	}, whole)}
	w.SetGuests(w)
	return w
}

func (w fixture) Run(string, string) sim.Output {
	<-w.t.Context().Done()
	return sim.Output{}
}

func (w fixture) setAgent(agent sim.Agent) {
	assert.NoError(w.t, w.UpdateServer(w.server, func(s *sim.Server) { s.Agent = agent }))
}

func TestAbandonedCommandNeverStarts(t *testing.T) {
	for name, abandon := range map[string]func(fixture, context.CancelFunc){
		"it is not delivered in time": func(fixture, context.CancelFunc) {},
		"the caller leaves":           func(_ fixture, cancel context.CancelFunc) { cancel() },
		"its status cannot be read": func(w fixture, _ context.CancelFunc) {
			w.InjectFault(sim.Fault{Op: sim.OpAgent, Kind: sim.Deny, Times: 1})
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newFixture(t)
			w.channel.startTimeout = 300 * time.Millisecond
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var first sync.Once
			w.OnCall(func(call sim.Call, _ sim.Phase) {
				switch {
				case call.Op == sim.OpCommand:
					w.setAgent(sim.AgentOffline)
				case call.Name == "GetCommandInvocation":
					first.Do(func() { abandon(w, cancel) })
				}
			})
			_, err := w.channel.Run(ctx, w.server, "umount /data", time.Hour)
			require.Error(t, err)
			require.ErrorContains(t, w.channel.CheckReady(t.Context(), w.server), "is not online (its ping status is ConnectionLost)")

			w.setAgent(sim.AgentOnline)
			require.NoError(t, w.channel.CheckReady(t.Context(), w.server))
			assert.Never(t, func() bool { return w.CountChanges(sim.OpCommand) > 0 }, 100*time.Millisecond, 10*time.Millisecond)
		})
	}
}

func TestAScriptThatHasStartedUnseenIsNotCancelled(t *testing.T) {
	w := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w.OnCall(func(call sim.Call, phase sim.Phase) {
		if call.Name == "GetCommandInvocation" && phase == sim.Applied {
			cancel()
		}
	})
	_, err := w.channel.Run(ctx, w.server, "umount /data", time.Hour)
	require.Error(t, err)
	assert.NotContains(t, w.ListCalls(), sim.Call{Op: sim.OpAgent, Name: "CancelCommand"})
}

func TestAnUnresponsiveAgentFailsWithinTheStartTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newFixture(t)
		w.setAgent(ec2sim.AgentUnresponsive)
		require.ErrorContains(t, w.channel.CheckReady(t.Context(), w.server), "the agent does not respond")

		start := time.Now()
		_, err := w.channel.Run(t.Context(), w.server, "mount /data", time.Hour)

		require.ErrorContains(t, err, "the agent does not respond")
		assert.Less(t, time.Since(start), 50*time.Second)
		w.setAgent(sim.AgentOnline)
		require.NoError(t, w.channel.CheckReady(t.Context(), w.server))
		synctest.Wait()
		assert.Zero(t, w.CountChanges(sim.OpCommand), "all commands were cancelled")
	})
}

func TestAStoppedServerHasAChannelIfItCouldHaveAnAgent(t *testing.T) {
	w := newFixture(t)
	for agent, expected := range map[sim.Agent]fault.Code{sim.AgentOnline: "", sim.AgentWindows: fault.NoChannel, "": fault.NoChannel} {
		server := w.AddServer(sim.Server{State: sim.Stopped, Agent: agent})
		assert.Equal(t, fault.NoChannel, fault.CodeOf(w.channel.CheckPresent(t.Context(), server)))
		assert.Equal(t, expected, fault.CodeOf(w.channel.CheckPresentAfterStart(t.Context(), server)), agent)
	}
}

// slowGuests runs each script for a duration.
type slowGuests struct{ duration time.Duration }

func (g slowGuests) Run(string, string) sim.Output {
	time.Sleep(g.duration)
	return sim.Output{Stdout: "done"}
}

func TestOnlyASlowScriptCostsAProbe(t *testing.T) {
	for duration, expectedCommandCount := range map[time.Duration]int{5 * time.Second: 1, 5 * time.Minute: 2} {
		synctest.Test(t, func(t *testing.T) {
			w := newFixture(t)
			w.SetGuests(slowGuests{duration})

			stdout, err := w.channel.Run(t.Context(), w.server, "umount /data", time.Hour)

			require.NoError(t, err)
			assert.Equal(t, "done", stdout)
			assert.Len(t, cloud.FilterSlice(w.ListCalls(), func(call sim.Call) bool { return call.Name == "SendCommand" }), expectedCommandCount)
		})
	}
}

// successfulGuests ends every script at once, with no output.
type successfulGuests struct{ fixture }

func (successfulGuests) Run(string, string) sim.Output { return sim.Output{} }

func TestAMountOf24VolumesFitsInACommand(t *testing.T) {
	w := newFixture(t)
	w.SetGuests(successfulGuests{w})
	request := guest.Request{Action: guest.Mount, Services: []string{"postgresql"}, Displace: true, Layout: guest.Layout{Signatures: map[string][]string{}}}
	for index := range 24 {
		id, uuid := fmt.Sprintf("vol-%017x", index), fmt.Sprintf("%08x-8a18-7348-b464-cdd09727efda", index)
		request.Disks = append(request.Disks, guest.Disk{Volume: id, Serials: []string{id, strings.ReplaceAll(id, "-", "")}})
		request.Layout.Signatures[id] = []string{uuid}
		request.Layout.Entries = append(request.Layout.Entries, guest.Entry{
			Volume: id, Source: "UUID=" + uuid, Target: fmt.Sprint("/var/lib/postgresql/tablespaces/", index), Type: "ext4", Options: "noatime,nofail", Pass: "2",
		})
	}

	_, err := guest.RunRequest(t.Context(), w.channel, w.server, request)

	require.ErrorContains(t, err, "no response from guest", "SSM accepts and runs the command")
	_, err = w.channel.Run(t.Context(), w.server, generateRandomText(6000), time.Minute)
	require.ErrorContains(t, err, "MaxDocumentSizeExceeded")
}

func TestATruncatedCommandRunsNothing(t *testing.T) {
	lines := encodeCommands("echo started\n# " + generateRandomText(100))
	output, err := exec.CommandContext(t.Context(), "sh", "-c", strings.Join(lines, "\n")).Output()
	require.NoError(t, err)
	require.Equal(t, "started\n", string(output))

	lines[1] = lines[1][:len(lines[1])-40]
	for _, truncated := range [][]string{lines, lines[:2]} {
		output, err = exec.CommandContext(t.Context(), "sh", "-c", strings.Join(truncated, "\n")).Output()
		require.Error(t, err)
		assert.Empty(t, output)
	}
}

// generateRandomText returns text that compresses poorly. Each word has 26 characters.
func generateRandomText(wordCount int) string {
	var text strings.Builder
	for range wordCount {
		text.WriteString(rand.Text())
	}
	return text.String()
}
