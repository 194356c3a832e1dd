package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"

	"go.uber.org/zap/zapcore"
)

const usage = `Usage: berth-temporal --db FILE [flags]

Runs a Temporal server and its Web UI on 127.0.0.1, and prints their addresses as JSON once ready.

`

type options struct {
	db             string
	port           int
	uiPort         int
	headless       bool
	logLevel       zapcore.Level
	exitWithStdin  bool
	simulatorQueue string
}

// parseOptions parses the command line. For --help it prints the usage and returns flag.ErrHelp.
func parseOptions(args []string) (options, error) {
	var opts options
	flags := flag.NewFlagSet("berth-temporal", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&opts.db, "db", "", "SQLite `file` that holds the state, created if missing (required)")
	flags.IntVar(&opts.port, "port", 7233, "gRPC `port`; 0 picks a free one")
	flags.IntVar(&opts.uiPort, "ui-port", 8233, "Web UI `port`; 0 picks a free one")
	flags.BoolVar(&opts.headless, "headless", false, "run without the Web UI")
	flags.TextVar(&opts.logLevel, "log-level", zapcore.ErrorLevel, "lowest `level` logged to stderr: debug, info, warn or error")
	flags.BoolVar(&opts.exitWithStdin, "exit-with-stdin", false, "stop when stdin closes, so that a killed parent leaves no orphan")
	flags.StringVar(&opts.simulatorQueue, "simulator-queue", "", "task `queue` that only the worker of berth dev --sim may poll")

	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
		flags.SetOutput(os.Stdout)
		flags.PrintDefaults()
		return options{}, err
	case err != nil:
		return options{}, err
	case flags.NArg() > 0:
		return options{}, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	return opts, opts.validate()
}

func (o options) validate() error {
	switch {
	case o.db == "":
		return errors.New("--db is required")
	case o.port < 0 || o.port > math.MaxUint16:
		return errors.New("--port must be from 0 to 65535")
	case o.uiPort < 0 || o.uiPort > math.MaxUint16:
		return errors.New("--ui-port must be from 0 to 65535")
	case !o.headless && o.port != 0 && o.port == o.uiPort:
		return errors.New("--port and --ui-port must differ")
	}
	return nil
}
