package main

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"
)

// loopback is the only interface served, since nothing here authenticates its callers.
const loopback = "127.0.0.1"

type ports struct {
	frontend, history, matching, worker, ui int
}

func formatAddress(port int) string {
	return net.JoinHostPort(loopback, strconv.Itoa(port))
}

// choosePorts selects and checks every port before any server starts, because Temporal's servers take a port number
// instead of a listener, and exit the process if they cannot bind it.
func choosePorts(opts options) (chosen ports, err error) {
	for _, port := range []*int{&chosen.history, &chosen.matching, &chosen.worker} {
		if *port, err = reserveFreePort(); err != nil {
			return ports{}, err
		}
	}
	chosen.frontend, err = choosePort(opts.port, "--port")
	if err == nil && !opts.headless {
		chosen.ui, err = choosePort(opts.uiPort, "--ui-port")
	}
	return chosen, err
}

func choosePort(port int, flagName string) (int, error) {
	if port == 0 {
		return reserveFreePort()
	}
	listener, err := net.Listen("tcp", formatAddress(port))
	if errors.Is(err, syscall.EADDRINUSE) {
		return 0, fmt.Errorf("port %d is in use; stop what listens there, or pass another %s (0 picks a free one)", port, flagName)
	}
	if err != nil {
		return 0, fmt.Errorf("%w; pass another %s", err, flagName)
	}
	return port, listener.Close()
}

// reserveFreePort returns an unused port, and leaves one closed connection on it in TIME_WAIT. For
// that minute Linux assigns the port to no other socket, while a listener can still bind it by number.
func reserveFreePort() (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback)})
	if err != nil {
		return 0, fmt.Errorf("find a free port: %w", err)
	}
	defer func() { _ = listener.Close() }()
	port := listener.Addr().(*net.TCPAddr).Port

	dialed, err := net.Dial("tcp", formatAddress(port))
	if err != nil {
		return 0, fmt.Errorf("reserve port %d: %w", port, err)
	}
	defer func() { _ = dialed.Close() }()
	accepted, err := listener.Accept()
	if err != nil {
		return 0, fmt.Errorf("reserve port %d: %w", port, err)
	}
	// TIME_WAIT is entered by the side that closes first.
	return port, accepted.Close()
}
