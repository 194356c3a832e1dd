package openstack

import (
	"context"
	"net/url"
)

// sourceReads are the reads of a server that several parts of one preview need. They run in the
// background, so that all parts can start together and each waits only for its own input. A caller must wait for both.
type sourceReads struct {
	getServer func() (serverInspection, error)
	// listPorts returns the ports in no particular order.
	listPorts func() ([]neutronPort, error)
}

func (d *Driver) startSourceReads(ctx context.Context, serverID string) sourceReads {
	return sourceReads{
		getServer: startRead(func() (serverInspection, error) { return d.readServer(ctx, serverID) }),
		listPorts: startRead(func() ([]neutronPort, error) { return d.listPorts(ctx, url.Values{"device_id": {serverID}}) }),
	}
}

// startRead returns a function that waits for the result of read. sync.OnceValues would wait on a mutex, which stops the clock of testing/synctest.
func startRead[T any](read func() (T, error)) func() (T, error) {
	var result T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = read()
	}()
	return func() (T, error) {
		<-done
		return result, err
	}
}

// bindInput returns an argument for cloud.RunParallel that calls read with the result of getInput.
func bindInput[T any](getInput func() (T, error), read func(T) error) func() error {
	return func() error {
		input, err := getInput()
		if err != nil {
			return err
		}
		return read(input)
	}
}
