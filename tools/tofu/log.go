package tofu

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// event is one line of OpenTofu's -json output.
type event struct {
	Type   string    `json:"type"`
	Time   time.Time `json:"@timestamp"`
	Change struct {
		Action string `json:"action"`
	} `json:"change"`
	Diagnostic struct {
		Severity string `json:"severity"`
		Summary  string `json:"summary"`
		Detail   string `json:"detail"`
	} `json:"diagnostic"`
}

// Log is the list of events that a command has printed.
type Log []event

// parseLog skips lines that are not JSON, such as the notice of an interrupt.
func parseLog(output []byte) Log {
	var log Log
	for line := range bytes.Lines(output) {
		var e event
		if json.Unmarshal(line, &e) == nil {
			log = append(log, e)
		}
	}
	return log
}

// ApplyDuration returns the time from the start of the first resource's change to the end of the last one's.
func (log Log) ApplyDuration() time.Duration {
	var start, end time.Time
	for _, e := range log {
		switch {
		case e.Type == "apply_start" && start.IsZero():
			start = e.Time
		case e.Type == "apply_complete":
			end = e.Time
		}
	}
	return end.Sub(start)
}

// Actions returns what is planned for each resource that changes, such as "create" or "replace".
func (log Log) Actions() (actions []string) {
	for _, e := range log {
		if e.Type == "planned_change" {
			actions = append(actions, e.Change.Action)
		}
	}
	return actions
}

// FormatDiagnostics returns the diagnostics of one severity, "error" or "warning", one on each line.
func (log Log) FormatDiagnostics(severity string) string {
	var text strings.Builder
	for _, e := range log {
		if d := e.Diagnostic; d.Severity == severity {
			fmt.Fprintln(&text, d.Summary, d.Detail)
		}
	}
	return text.String()
}
