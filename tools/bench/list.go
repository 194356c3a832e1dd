package main

import (
	"bytes"
	"context"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/starter"
)

// benchList times `berth list` of 1,000 operations, and then of ten times as many.
func benchList(ctx context.Context) error {
	return withNewClouds(ctx, fastOptions, func(d *deployment) error {
		f, idle := fixtures{d.clouds.All[0]}, &starter.Client{Temporal: d.temporal, TaskQueue: idleName}
		request, startedCount := f.newAttachRequest(f.addServer(), f.addVolumes(1)), 0
		for _, operationCount := range []int{1000, 10_000} {
			var starts errgroup.Group
			starts.SetLimit(8)
			for ; startedCount < operationCount; startedCount++ {
				starts.Go(func() error { _, err := idle.Start(ctx, proto.CloneOf(request)); return err })
			}
			if err := starts.Wait(); err != nil {
				return err
			}
			if err := timeList(ctx, d, operationCount); err != nil {
				return err
			}
		}
		return nil
	})
}

// timeList repeats the list until it has all the operations, because Temporal updates its visibility index asynchronously.
func timeList(ctx context.Context, d *deployment, operationCount int) error {
	for ; ; time.Sleep(time.Second) {
		list, start := d.newBerthCommand(ctx, "list", "--limit=0"), time.Now()
		list.Env = append(list.Env, idleQueue)
		output, err := list.Output()
		if err != nil {
			return err
		}
		if rowCount := bytes.Count(output, []byte("\n")) - 1; rowCount >= operationCount {
			// Linux reports it in KiB.
			peakMemory := list.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10
			fmt.Printf("berth list of %d operations: %.2f s; its peak memory is %d MB.\n", rowCount, time.Since(start).Seconds(), peakMemory)
			return nil
		}
	}
}
