package guest_test

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

const nonce = "ABCDEFGHIJKLMNOP"

var (
	payloads = rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")), rapid.IntRange(1, 100).Draw(t, "repeatCount"))
	})
	noises = rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"\x1b]0;title\a", "\r\n", "success\n", "<", ">", "%", "<berth:", "<berth:" + nonce, "nonce=" + nonce + "\n",
		guest.EncodeFrame("QRSTUVWXYZ234567", "success\n"),
	}))
)

func TestOutputAroundChunksIsIgnored(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		expected := payloads.Draw(t, "payload")
		var stdout strings.Builder
		for chunk := range strings.Lines(guest.EncodeFrame(nonce, expected)) {
			stdout.WriteString(noises.Draw(t, "before") + strings.TrimSuffix(chunk, "\n") + noises.Draw(t, "after"))
		}

		actual, err := guest.DecodeFrame(nonce, stdout.String())

		require.NoError(t, err)
		require.Equal(t, expected, actual)
	})
}

func TestADamagedFrameNeverYieldsAnotherPayload(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		expected := payloads.Draw(t, "payload")
		frame := guest.EncodeFrame(nonce, expected)
		start := rapid.IntRange(0, len(frame)).Draw(t, "start")
		end := rapid.SampledFrom([]int{start, min(start+1, len(frame)), len(frame)}).Draw(t, "end")

		actual, err := guest.DecodeFrame(nonce, frame[:start]+noises.Draw(t, "noise")+frame[end:])

		if err == nil {
			require.Equal(t, expected, actual)
		} else {
			require.Equal(t, fault.Unavailable, fault.CodeOf(err))
		}
	})
}

func TestAFrameBeyondTheLimitOfSSMIsAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	const maxSSMOutput = 24_000
	frame := guest.EncodeFrame(nonce, strings.Repeat("note text\n", 300)+"success\n")
	for _, bannerLength := range []int{maxSSMOutput, maxSSMOutput - 100, maxSSMOutput - len(frame) + 2} {
		_, err := guest.DecodeFrame(nonce, (strings.Repeat("x", bannerLength) + frame)[:maxSSMOutput])
		assert.Equal(t, fault.Unavailable, fault.CodeOf(err))
		assert.ErrorContains(t, err, "24000 bytes")
	}
}

func TestOutputBufferRetainsAResponseAmongMegabytes(t *testing.T) {
	t.Parallel()
	expected := strings.Repeat("note text\n", 300)
	// The buffer fills up in the middle of a chunk.
	stdout := strings.Repeat("x", 512<<10-500) + guest.EncodeFrame(nonce, expected) + strings.Repeat("logout\n", 300_000)
	var buffer guest.OutputBuffer
	for part := range slices.Chunk([]byte(stdout), 100) {
		_, _ = buffer.Write(part) // It never fails.
	}

	actual, err := guest.DecodeFrame(nonce, buffer.String())

	require.NoError(t, err)
	assert.Equal(t, expected, actual)
	assert.LessOrEqual(t, len(buffer.String()), 512<<10)
}

func TestTheShellWritesTheSameFrameAsGo(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile("frame.sh")
	require.NoError(t, err)
	var everyByte []byte
	for value := range byte(255) {
		everyByte = append(everyByte, value+1)
	}
	expected := strings.Repeat(string(everyByte), 10) + "\n"
	for name, prelude := range map[string]string{"sh": "", "bash": "", "busybox": `awk() { busybox awk "$@"; };`} {
		t.Run(name, func(t *testing.T) {
			if _, err := exec.LookPath(name); err != nil {
				t.Skip(err)
			}
			shell := exec.Command(name, "-c", prelude+string(source)+"nonce="+nonce+"; write_response cat")
			shell.Args[0], shell.Stdin = "sh", strings.NewReader(expected)
			stdout, err := shell.Output()
			require.NoError(t, err)
			assert.Equal(t, guest.EncodeFrame(nonce, expected), string(stdout))
		})
	}
}

// replayingChannel echoes each script, and then the valid response to the first one.
type replayingChannel struct {
	guest.None
	payload, firstResponse string
}

func (c *replayingChannel) Run(_ context.Context, _, script string, _ time.Duration) (string, error) {
	if c.firstResponse == "" {
		_, rest, _ := strings.Cut(script, guest.NonceAssignment)
		c.firstResponse = guest.EncodeFrame(rest[:len(nonce)], c.payload)
	}
	return script + c.firstResponse, nil
}

func TestAnEchoedScriptAndAReplayedResponseAreNoSuccess(t *testing.T) {
	t.Parallel()
	requests, commands := &replayingChannel{payload: "success\n"}, &replayingChannel{payload: "\nexit 0\n"}
	for _, expected := range []fault.Code{"", fault.Unavailable} {
		_, err := guest.RunRequest(t.Context(), requests, "server", guest.Request{Action: guest.Check})
		assert.Equal(t, expected, fault.CodeOf(err))
		assert.Equal(t, expected, fault.CodeOf(guest.Command{Text: "true"}.Run(t.Context(), commands, "server")))
	}
}

func FuzzDecodeFrame(f *testing.F) {
	f.Add("failure busy in use\n", "\x1b]0;title\a", uint(0))
	f.Add("success\n", ">\n<berth:", uint(70))
	f.Fuzz(func(t *testing.T, expected, noise string, offset uint) {
		frame := guest.EncodeFrame(nonce, expected)
		offset %= uint(len(frame))
		actual, err := guest.DecodeFrame(nonce, frame[:offset]+noise+frame[offset:])
		if err == nil {
			assert.Equal(t, expected, actual)
		}
	})
}

func TestRemoveChunksLeavesOnlyTheOutputAroundAResponse(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "motd  lost ", guest.RemoveChunks("motd <berth:n:1:secret> lost <berth:n:2:sec"))
}
