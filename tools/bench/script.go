package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/guest/guesttest"
)

// benchScript times the real guest script on idle, mounted ext4 disks, and compares it with plain umount and mount commands.
func benchScript(ctx context.Context) error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		fmt.Println("The guest script was not timed: that takes root on Linux.")
		return nil
	}
	for _, disks := range []int{1, 8} {
		if err := timeScript(ctx, disks); err != nil {
			return err
		}
	}
	return nil
}

func timeScript(ctx context.Context, disks int) error {
	dir, err := os.MkdirTemp("", "berth-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	sandbox, err := guesttest.NewSandbox(dir)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	request := guest.Request{WaitTimeout: time.Second}
	for i := range disks {
		disk, err := guesttest.NewDisk(dir)
		if err != nil {
			return err
		}
		defer disk.Close()
		id := fmt.Sprint("vol", i)
		if err := sandbox.PlugDisk(disk, id); err != nil {
			return err
		}
		if _, err := sandbox.RunScript(`mkfs.ext4 -q "$1"; mkdir "/$2"; mount "$1" "/$2"`, disk.Path, id); err != nil {
			return err
		}
		request.Disks = append(request.Disks, guest.Disk{Volume: id, Serials: []string{id}})
	}

	const rounds = 9
	verbs := []guest.Action{guest.Inspect, guest.Release, guest.Mount}
	elapsed := make([][]time.Duration, len(verbs)+1)
	for range rounds {
		for i, verb := range verbs {
			request.Action = verb
			start := time.Now()
			reply, err := guest.RunRequest(ctx, sandbox, "", request)
			if elapsed[i] = append(elapsed[i], time.Since(start)); err != nil {
				return err
			}
			if verb == guest.Inspect {
				request.Layout = reply.Layout
			}
			// The facts are those that the next action, the release, is planned on.
			request.Facts = reply.Facts
		}
		start := time.Now()
		if _, err := sandbox.RunScript("umount /vol*; mount -a"); err != nil {
			return err
		}
		elapsed[len(verbs)] = append(elapsed[len(verbs)], time.Since(start))
	}
	seconds := func(i int) float64 { return computeMedian(elapsed[i]).Seconds() }
	fmt.Printf("The guest script, %d ext4: inspect %.2f s, release %.2f s, mount %.2f s; %.0f times a bare umount and mount.\n",
		disks, seconds(0), seconds(1), seconds(2), (seconds(1)+seconds(2))/seconds(3))
	return nil
}
