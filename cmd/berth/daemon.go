package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.uber.org/zap/zapcore"

	"github.com/berth/berth/internal/logs"
	"github.com/berth/berth/internal/metrics"
	"github.com/berth/berth/starter"
)

// readinessTimeout is below the 10 s after which Prometheus abandons a scrape by default.
const readinessTimeout = 4 * time.Second

// daemon holds what the long-running commands share: the logger, the metrics and the health endpoints.
type daemon struct {
	level       levelFlag
	httpAddress string
	meter       *metrics.Meter
	// logger is nil until the function from newClientOption has run.
	logger log.Logger
}

func newDaemon(cmd *cobra.Command, level zapcore.Level) *daemon {
	d := &daemon{level: levelFlag{level}, meter: metrics.New()}
	cmd.Flags().Var(&d.level, "log-level", "debug, info, warn or error")
	cmd.Flags().StringVar(&d.httpAddress, "http", "", "serve /metrics, /healthz and /readyz on this address")
	// By default SIGHUP ends a process, but administrators and service managers send it to ask for a reload.
	// signal.Ignore would also cancel any other subscription to the signal, and child processes would inherit it.
	cmd.PreRun = func(*cobra.Command, []string) { signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) }
	return d
}

// newClientOption returns a function that gives a Temporal client the daemon's logger and meter.
func (d *daemon) newClientOption(cmd *cobra.Command) func(*client.Options) {
	return func(o *client.Options) {
		d.logger = logs.ForTemporal(logs.New(cmd.ErrOrStderr(), d.level.Level))
		o.Logger, o.MetricsHandler = d.logger, d.meter.ForTemporal()
	}
}

// runWithClient calls run with a client of the Temporal server that the environment names.
func (d *daemon) runWithClient(cmd *cobra.Command, run func(*starter.Client) error) error {
	temporal, err := starter.Dial(cmd.Context(), nil, d.newClientOption(cmd))
	if err != nil {
		return err
	}
	return d.runWithHTTPServer(temporal, run)
}

// runWithHTTPServer serves the --http endpoints until run returns, and then closes temporal.
func (d *daemon) runWithHTTPServer(temporal client.Client, run func(*starter.Client) error) error {
	defer temporal.Close()
	berth := starter.FromEnvironment(temporal)
	if d.httpAddress != "" {
		listener, err := net.Listen("tcp", d.httpAddress)
		if err != nil {
			return fmt.Errorf("serve --http: %w", err)
		}
		server := &http.Server{Handler: d.newHTTPHandler(berth), ReadHeaderTimeout: 10 * time.Second}
		defer server.Close()
		go func() { _ = server.Serve(listener) }() // Serve returns when the deferred Close runs.
	}
	return run(berth)
}

func (d *daemon) newHTTPHandler(berth *starter.Client) http.Handler {
	checkReadiness := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, readinessTimeout)
		defer cancel()
		return berth.CheckReadiness(ctx)
	}
	d.meter.ObserveReadiness(berth.TaskQueue, checkReadiness)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", d.meter)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := checkReadiness(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

type levelFlag struct{ zapcore.Level }

func (*levelFlag) Type() string { return "level" }
