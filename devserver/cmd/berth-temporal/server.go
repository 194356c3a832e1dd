package main

import (
	"context"
	"fmt"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/server/common/cluster"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/membership/static"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/temporal"
	"google.golang.org/grpc"
)

// server runs Temporal's frontend, history, matching and worker services in one process.
type server struct {
	services    temporal.Server
	cancelCalls context.CancelFunc
}

func startServer(db *database, ports ports, opts options) (*server, error) {
	cfg := buildServerConfig(db, ports)
	// With static membership, a restart does not wait for the previous process to expire from the membership ring.
	hosts := map[primitives.ServiceName]static.Hosts{}
	for name, service := range cfg.Services {
		hosts[primitives.ServiceName(name)] = static.SingleLocalHost(formatAddress(service.RPC.GRPCPort))
	}

	serving, cancelCalls := context.WithCancel(context.Background())
	services, err := temporal.NewServer(
		temporal.WithConfig(cfg),
		temporal.ForServices(temporal.DefaultServices),
		temporal.WithStaticHosts(hosts),
		temporal.WithDynamicConfigClient(buildDynamicConfig()),
		temporal.WithLogger(newLogger(serving, opts.logLevel)),
		temporal.WithCustomMetricsHandler(metrics.NoopMetricsHandler),
		temporal.WithChainedFrontendGrpcInterceptors(newCancelInterceptor(serving), newSimulatorInterceptor(opts.simulatorQueue)),
	)
	if err == nil {
		err = services.Start()
	}
	if err != nil {
		cancelCalls()
		return nil, fmt.Errorf("start Temporal: %w", err)
	}
	return &server{services: services, cancelCalls: cancelCalls}, nil
}

func (s *server) stop() error {
	s.cancelCalls()
	if err := s.services.Stop(); err != nil {
		return fmt.Errorf("stop Temporal: %w", err)
	}
	return nil
}

// newCancelInterceptor returns an interceptor that cancels all calls when the context serving is cancelled, with an
// error that clients retry. Otherwise each service would wait for its whole drain timeout, because long polls never
// finish.
func newCancelInterceptor(serving context.Context) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(serving, cancel)()

		response, err := handler(ctx, request)
		if err != nil && serving.Err() != nil {
			return nil, serviceerror.NewUnavailable("berth-temporal is stopping")
		}
		return response, err
	}
}

func buildServerConfig(db *database, ports ports) *config.Config {
	const store = "sqlite"
	newServiceConfig := func(port int) config.Service {
		return config.Service{RPC: config.RPC{BindOnIP: loopback, GRPCPort: port}}
	}
	return &config.Config{
		Persistence: config.Persistence{
			DefaultStore:    store,
			VisibilityStore: store,
			DataStores:      map[string]config.DataStore{store: {SQL: db.buildConfig()}},
			// SQLite has one writer, so more shards would only add queues to poll.
			NumHistoryShards: 1,
		},
		ClusterMetadata: &cluster.Config{
			FailoverVersionIncrement: 10,
			MasterClusterName:        clusterName,
			CurrentClusterName:       clusterName,
			ClusterInformation: map[string]cluster.ClusterInformation{
				clusterName: {Enabled: true, InitialFailoverVersion: 1, RPCAddress: formatAddress(ports.frontend)},
			},
		},
		Services: map[string]config.Service{
			string(primitives.FrontendService): newServiceConfig(ports.frontend),
			string(primitives.HistoryService):  newServiceConfig(ports.history),
			string(primitives.MatchingService): newServiceConfig(ports.matching),
			string(primitives.WorkerService):   newServiceConfig(ports.worker),
		},
		PublicClient: config.PublicClient{HostPort: formatAddress(ports.frontend)},
	}
}
