// Command berth-temporal runs a Temporal server and its Web UI on loopback, with their state in one
// SQLite file.
//
// Once workflows can be started in the namespace "default", it prints one line on stdout:
//
//	{"address":"127.0.0.1:7233","ui":"http://127.0.0.1:8233"}
//
// It exits 0 after a clean stop, 1 on failure and 2 on a usage error.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

// announcement is the line on stdout that tells a parent process that the server is ready, and at which addresses.
type announcement struct {
	Address string `json:"address"`
	UI      string `json:"ui,omitempty"`
}

func main() {
	opts, err := parseOptions(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "berth-temporal: %v; see berth-temporal --help\n", err)
		os.Exit(2)
	}

	// The UI server logs to os.Stdout, which must carry only the announcement.
	stdout := os.Stdout
	os.Stdout = os.Stderr

	if err := runServer(opts, stdout); err != nil {
		fmt.Fprintf(os.Stderr, "berth-temporal: %v\n", err)
		os.Exit(1)
	}
}

func runServer(opts options, stdout io.Writer) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal unregisters the handlers, so that a second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	if opts.exitWithStdin {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			stop()
		}()
	}

	db, err := openDatabase(opts.db)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.close()) }()

	ports, err := choosePorts(opts)
	if err != nil {
		return err
	}
	srv, err := startServer(db, ports, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, srv.stop()) }()

	ready := announcement{Address: formatAddress(ports.frontend)}
	if !opts.headless {
		ui, err := startUI(ports)
		if err != nil {
			return err
		}
		defer func() { _ = ui.Close() }()
		ready.UI = "http://" + formatAddress(ports.ui)
	}

	if err := awaitReady(ctx, ready); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	if err := json.NewEncoder(stdout).Encode(ready); err != nil {
		return fmt.Errorf("announce the address: %w", err)
	}
	<-ctx.Done()
	return nil
}
