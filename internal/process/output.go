package process

import (
	"bytes"
	"io"
	"sync"
)

// maxOutputBytes bounds the captured output of a process, which may run for hours.
const maxOutputBytes = 4000

// tailBuffer keeps the last maxOutputBytes that were written to it. It is safe for concurrent use.
type tailBuffer struct {
	mu   sync.Mutex
	data []byte
}

func (b *tailBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, data...)
	b.data = b.data[max(0, len(b.data)-maxOutputBytes):]
	return len(data), nil
}

func (b *tailBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.data)
}

// NewLineWriter returns a writer that calls handleLine for each complete line, without its newline.
// A last line with no newline, such as one that a killed process has left, is dropped.
func NewLineWriter(handleLine func(line string)) io.Writer {
	return &lineWriter{handleLine: handleLine}
}

type lineWriter struct {
	handleLine func(line string)
	// pending is the start of a line whose newline has not been written yet.
	pending []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	w.pending = append(w.pending, data...)
	for {
		line, rest, isComplete := bytes.Cut(w.pending, []byte("\n"))
		if !isComplete {
			return len(data), nil
		}
		w.handleLine(string(line))
		w.pending = rest
	}
}
