package main

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/api"
	"github.com/berth/berth/starter"
)

const (
	// idleQueue selects a task queue that has no worker, so that the time of a start includes no work of the operation.
	idleQueue = "BERTH_TASK_QUEUE=" + idleName
	idleName  = "idle"
)

func benchService(ctx context.Context) error {
	return withNewClouds(ctx, fastOptions, func(d *deployment) error { return timeService(ctx, d, fixtures{d.clouds.All[0]}) })
}

func timeService(ctx context.Context, d *deployment, f fixtures) error {
	if err := timeStatus(ctx, d, f); err != nil {
		return err
	}
	idle, request := &starter.Client{Temporal: d.temporal, TaskQueue: idleName}, f.newAttachRequest(f.addServer(), f.addVolumes(1))
	return timeGRPC(ctx, d, idle, request)
}

// timeAlternately calls a and b in turn, rounds times each, so that other load affects both alike. It returns the median duration of each.
func timeAlternately(rounds int, a, b func() error) (time.Duration, time.Duration, error) {
	var elapsed [2][]time.Duration
	for i := range 2 * rounds {
		start := time.Now()
		if err := []func() error{a, b}[i%2](); err != nil {
			return 0, 0, err
		}
		elapsed[i%2] = append(elapsed[i%2], time.Since(start))
	}
	return computeMedian(elapsed[0]), computeMedian(elapsed[1]), nil
}

func timeStatus(ctx context.Context, d *deployment, f fixtures) error {
	operation, err := starter.New(d.temporal).Start(ctx, f.newReplaceRequest(f.addServer(), 2))
	if err != nil {
		return err
	}
	status, version, err := timeAlternately(15,
		func() error { return d.newBerthCommand(ctx, "status", operation.ID).Run() },
		func() error { return d.newBerthCommand(ctx, "version").Run() })
	if err != nil {
		return err
	}
	fmt.Printf("berth status of a running replace: %d ms, %.1f times berth version.\n", status.Milliseconds(), float64(status)/float64(version))
	_, err = operation.Wait(ctx)
	return err
}

func timeGRPC(ctx context.Context, d *deployment, idle *starter.Client, request *api.AttachRequest) error {
	conn, err := d.startGateway(ctx, idleQueue)
	if err != nil {
		return err
	}
	defer conn.Close()
	through, direct, err := timeAlternately(100,
		func() error { _, err := api.NewBerthClient(conn).Attach(ctx, request); return err },
		func() error { _, err := idle.Start(ctx, request); return err })
	if err == nil {
		fmt.Printf("A start through gRPC: %.1f ms more than through starter, %.2f times.\n", (through-direct).Seconds()*1000, float64(through)/float64(direct))
	}
	return err
}
