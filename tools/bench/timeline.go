package main

import (
	"flag"
	"fmt"
	"strings"
	"time"
)

var printsTimelines = flag.Bool("timelines", false, "print for each run when its changes were in progress, and for how long the cloud was idle before each")

func (w stopwatch) printTimeline(elapsed time.Duration) {
	var text strings.Builder
	busyUntil := w.start
	for _, change := range w.listChanges() {
		if idleTime := change.Start.Sub(busyUntil); idleTime > 0 {
			fmt.Fprintf(&text, " +%d", idleTime.Milliseconds())
		}
		fmt.Fprintf(&text, " %s(%d)", change.Op, change.End.Sub(change.Start).Milliseconds())
		if change.End.After(busyUntil) {
			busyUntil = change.End
		}
	}
	fmt.Printf("%s, in ms:%s %+d\n", w.cloud.Name, &text, w.start.Add(elapsed).Sub(busyUntil).Milliseconds())
}
