package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"go.uber.org/zap"
	"go.yaml.in/yaml/v4"

	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/starter"
)

const workerCount = 3

// secret is put in user data, tags and input files. It must not appear in any history, log, error or metric.
const secret = "CHAOS-SECRET"

// temporalServer is a Temporal server that start can restart after crashProcess, with the same address and database.
type temporalServer interface {
	start() (address string, err error)
	crashProcess(*rand.Rand) (event string)
	stop()
}

// setUp starts the clouds, Temporal and the workers. stop ends whatever was started, and must be called even if err is not nil.
func (w *chaosRun) setUp(ctx context.Context) (stop func(), err error) {
	var stops []func()
	stop = func() {
		for _, stopComponent := range slices.Backward(stops) {
			stopComponent()
		}
	}
	if w.clouds, err = local.StartClouds(0, newSimulatorOptions(w.seed)); err != nil {
		return stop, err
	}
	stops = append(stops, w.clouds.Close)
	for _, cloud := range w.clouds.All {
		for n := range w.groupCount {
			w.groups = append(w.groups, newServerGroup(w, cloud, n))
		}
	}

	w.temporal = &sqliteTemporal{options: local.TemporalOptions{DB: filepath.Join(w.dir, "temporal.db"), Headless: true, Log: logFile(filepath.Join(w.dir, "temporal.log"))}}
	if w.postgres {
		w.temporal = &postgresTemporal{dir: w.dir}
	}
	stops = append(stops, w.temporal.stop)
	address, err := w.temporal.start()
	if err != nil {
		return stop, err
	}
	connected, err := (&local.Temporal{Address: address}).Dial(ctx, zap.NewNop())
	if err != nil {
		return stop, err
	}
	w.client, stops = starter.New(connected), append(stops, connected.Close)

	config, err := w.writeConfig()
	for n := 0; n < workerCount && err == nil; n++ {
		p := &workerProcess{run: w, number: n, config: config, env: append(w.clouds.Env(), "TEMPORAL_ADDRESS="+address)}
		if err = p.start(); err == nil {
			w.workers, stops = append(w.workers, p), append(stops, p.kill)
		}
	}
	return stop, err
}

func (w *chaosRun) writeConfig() (string, error) {
	config := w.clouds.Config()
	config.FilesDir = filepath.Join(w.dir, "input")
	for name, cloud := range config.Clouds {
		cloud.RateShare, cloud.GroupBy, cloud.MaxUnavailable = 1.0/workerCount, groupTag, new(maxUnavailable)
		config.Clouds[name] = cloud
	}
	text, err := yaml.Marshal(config)
	path := filepath.Join(config.FilesDir, "berth.yaml")
	err = errors.Join(err, os.Mkdir(config.FilesDir, 0o700), os.WriteFile(path, text, 0o600))
	for n := range 2 {
		err = errors.Join(err, os.WriteFile(filepath.Join(config.FilesDir, strconv.Itoa(n)), fmt.Append(nil, "password: ", secret, n), 0o600))
	}
	return path, err
}

// sqliteTemporal is berth-temporal, on a SQLite database.
type sqliteTemporal struct {
	options local.TemporalOptions
	server  *local.Temporal
}

func (t *sqliteTemporal) start() (_ string, err error) {
	if t.server, err = local.StartTemporal(t.options); err != nil {
		return "", err
	}
	address, err := netip.ParseAddrPort(t.server.Address)
	t.options.Port = int(address.Port())
	return t.server.Address, err
}

func (t *sqliteTemporal) crashProcess(*rand.Rand) string {
	t.server.Kill()
	return "kill -9 of Temporal"
}

func (t *sqliteTemporal) stop() {
	if t.server != nil {
		t.server.Stop()
	}
}
