package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

// progressDisplay is a terminal on which a table and the elapsed time are redrawn below the last line that was written.
type progressDisplay struct {
	mu            sync.Mutex
	terminal      *os.File
	lastWriteTime time.Time
	table         []string
	// drawnLineCount is how many lines of the table are on the screen.
	drawnLineCount int
}

func (d *progressDisplay) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastWriteTime = time.Now()
	fmt.Fprint(d.terminal, d.buildEraseSequence())
	return d.terminal.Write(p)
}

// SetTable implements render.Screen.
func (d *progressDisplay) SetTable(lines []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.table = lines
}

func (d *progressDisplay) buildEraseSequence() string {
	cursorUp := strings.Repeat("\x1b[A", d.drawnLineCount)
	d.drawnLineCount = 0
	return "\r" + cursorUp + "\x1b[J"
}

// drawFrame truncates the table to the size of the window, since lines that wrap or scroll could not be erased.
func (d *progressDisplay) drawFrame(frame int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	width, height, _ := term.GetSize(int(d.terminal.Fd())) // On an error both are zero, and 80 by 24 is assumed.
	var text strings.Builder
	text.WriteString(d.buildEraseSequence())
	d.drawnLineCount = min(len(d.table), cmp.Or(height, 24)-1)
	for _, line := range d.table[:d.drawnLineCount] {
		fmt.Fprintf(&text, "%.*s\n", cmp.Or(width, 80)-1, line)
	}
	fmt.Fprintf(d.terminal, "%s    %c %.1f s", text.String(), `|/-\`[frame%4], time.Since(d.lastWriteTime).Seconds())
}

// startProgressDisplay returns the writer for progress, which is w itself unless w is a terminal, and a function that stops the redrawing.
func startProgressDisplay(w io.Writer) (io.Writer, func()) {
	terminal, _ := w.(*os.File)
	if !isTerminal(w) || os.Getenv("TERM") == "dumb" {
		return w, func() {}
	}
	display, done := &progressDisplay{terminal: terminal, lastWriteTime: time.Now()}, make(chan struct{})
	var redrawing sync.WaitGroup
	redrawing.Go(func() {
		for frame, ticks := 0, time.Tick(100*time.Millisecond); ; frame++ {
			select {
			case <-done:
				fmt.Fprint(display) // An empty write erases the table.
				return
			case <-ticks:
				display.drawFrame(frame)
			}
		}
	})
	return display, func() {
		close(done)
		redrawing.Wait()
	}
}
