package local

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/guestsim"
	"github.com/berth/berth/internal/worker"
)

// Clouds are the simulated clouds, served on loopback.
type Clouds struct {
	// All has every simulated cloud, in the order of ListCloudNames.
	All     []*Cloud
	closers []io.Closer
	// keyDirectory holds the SSH key and the known_hosts files for the guests. It is empty without sim.Options.Agents.
	keyDirectory string
}

// Cloud is one simulated cloud.
type Cloud struct {
	*sim.Cloud
	Frontend
	Guests   *guestsim.Guests
	Features Features
	// Name is the value of the key "cloud" in a request.
	Name string
	// URL is the cloud's endpoint, and Env holds the environment variables that point its SDK there.
	URL    string
	Env    []string
	config worker.Cloud
}

// Frontend is the HTTP API of a simulated cloud, with the address operations that differ between clouds.
type Frontend interface {
	http.Handler
	AddAddress(serverID string) (ip string)
	FindServerByPrivateIP(privateAddress string) (serverID string)
}

var simulators = []struct {
	name  string
	build func(options sim.Options, url string) *Cloud
}{{"aws", newAWS}, {"openstack", newOpenStack}, {"gce", newGCE}, {"scaleway", newScaleway}}

// ListCloudNames returns the names of the simulated clouds.
func ListCloudNames() []string {
	var names []string
	for _, simulator := range simulators {
		names = append(names, simulator.name)
	}
	return names
}

// StartClouds serves empty clouds on consecutive ports from firstPort, or on free ports if firstPort is zero.
func StartClouds(firstPort int, options sim.Options) (*Clouds, error) {
	clouds := &Clouds{}
	for i, simulator := range simulators {
		port := firstPort
		if port != 0 {
			port += i
		}
		listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
		if err != nil {
			clouds.Close()
			return nil, fmt.Errorf("serve the simulated clouds: %w; choose another --port", err)
		}
		url := "http://" + listener.Addr().String()
		cloud := simulator.build(options, url)
		cloud.Name, cloud.URL, cloud.Guests = simulator.name, url, guestsim.New(cloud.Cloud)
		cloud.Features = GetFeatures(simulator.name)
		server := &http.Server{Handler: cloud.Frontend, ReadHeaderTimeout: time.Minute}
		go func() { _ = server.Serve(listener) }() // Serve returns when Close is called.
		clouds.All, clouds.closers = append(clouds.All, cloud), append(clouds.closers, server)
	}
	if options.Agents {
		if err := clouds.serveSSH(); err != nil {
			clouds.Close()
			return nil, fmt.Errorf("serve the simulated guests: %w", err)
		}
	}
	return clouds, nil
}

// OpenDriver returns a real driver that is pointed at the cloud.
func (c *Cloud) OpenDriver(ctx context.Context) (cloud.Driver, error) { return c.config.Open(ctx) }

// GetCloud returns the cloud with this name, which must exist.
func (c *Clouds) GetCloud(name string) *Cloud {
	return c.All[slices.IndexFunc(c.All, func(cloud *Cloud) bool { return cloud.Name == name })]
}

// Config returns a worker configuration with only these clouds, so that the worker loads no real credentials.
func (c *Clouds) Config() worker.Config {
	config := worker.Config{Clouds: map[string]worker.Cloud{}}
	for _, cloud := range c.All {
		config.Clouds[cloud.Name] = cloud.config
	}
	return config
}

// WriteConfig writes a berth.yaml that, with Env, gives another process these clouds and their guests.
func (c *Clouds) WriteConfig(path string) error {
	text, err := yaml.Marshal(c.Config())
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

// Env returns the environment variables that point the SDKs of another process at these clouds.
func (c *Clouds) Env() []string {
	var env []string
	for _, cloud := range c.All {
		env = append(env, cloud.Env...)
	}
	return env
}

// Close stops serving the clouds and their guests, and removes the SSH key.
func (c *Clouds) Close() {
	// Errors are ignored, because the caller is shutting down and could not act on them.
	for _, closer := range c.closers {
		_ = closer.Close()
	}
	_ = os.RemoveAll(c.keyDirectory)
}
