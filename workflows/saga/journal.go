package saga

import (
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"go.temporal.io/sdk/workflow"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/metrics"
)

// journal is what a saga reports as progress.
type journal struct {
	state       string
	entries     []*api.Step
	pauseReason string
}

// beginEntry records the start of an attempt at a step, and returns the function that records its end.
func (j *journal) beginEntry(ctx workflow.Context, step Step, started time.Time) (endEntry func(error)) {
	workflow.GetLogger(ctx).Info("step", "title", step.Title)
	entry := &api.Step{Title: step.Title, State: api.StateRunning, Started: timestamppb.New(started)}
	j.entries = append(j.entries, entry)
	return func(err error) {
		entry.State, entry.Ended = api.StateDone, timestamppb.New(workflow.Now(ctx))
		if err != nil {
			entry.State = api.StateFailed
		}
		metrics.RecordStep(ctx, step.Kind, entry.GetState(), workflow.Now(ctx).Sub(started))
	}
}

// Progress returns the state, the steps that have begun, and the reason for any pause.
func (j *journal) Progress() *api.Progress {
	progress := &api.Progress{State: j.state, Steps: j.entries, PauseReason: j.pauseReason}
	if j.pauseReason != "" {
		progress.State = api.StatePaused
	}
	return progress
}

// FormatSentence ends a message with a full stop, and capitalises it if it starts with an ordinary word, as opposed to a key, an ID or a path.
func FormatSentence(message string) string {
	message = strings.TrimSuffix(message, ".") + "."
	if word, _, _ := strings.Cut(message, " "); word == "berth" || word == "sudo" || strings.ContainsAny(strings.TrimRight(word, ".:"), "_-/.:@0123456789") {
		return message
	}
	first, size := utf8.DecodeRuneInString(message)
	return string(unicode.ToUpper(first)) + message[size:]
}
