package gateway

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/berth/berth/api"
)

const (
	readinessTimeout = 2 * time.Second
	// readinessTTL is how long a result is reused. Health checks need no token, so they must not be able to overload Temporal.
	readinessTTL = 250 * time.Millisecond
	// healthWatchInterval is how often readiness is checked while a Watch stream is open.
	healthWatchInterval = time.Second
)

// healthService is gRPC's health service, with a status that follows checkReadiness.
type healthService struct {
	*health.Server
	checkReadiness func(context.Context) error
	logger         Logger

	// refreshes runs one check at a time, and so also guards isFailing.
	refreshes rate.Sometimes
	isFailing bool
}

func newHealthService(checkReadiness func(context.Context) error, logger Logger) *healthService {
	return &healthService{Server: health.NewServer(), checkReadiness: checkReadiness, logger: logger, refreshes: rate.Sometimes{Interval: readinessTTL}}
}

func (h *healthService) Check(ctx context.Context, request *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	h.refreshStatus(ctx)
	return h.Server.Check(ctx, request)
}

func (h *healthService) List(ctx context.Context, request *healthpb.HealthListRequest) (*healthpb.HealthListResponse, error) {
	h.refreshStatus(ctx)
	return h.Server.List(ctx, request)
}

func (h *healthService) Watch(request *healthpb.HealthCheckRequest, stream grpc.ServerStreamingServer[healthpb.HealthCheckResponse]) error {
	ctx := stream.Context()
	h.refreshStatus(ctx)
	go func() {
		for {
			select {
			case <-time.After(healthWatchInterval):
				h.refreshStatus(ctx)
			case <-ctx.Done():
				return
			}
		}
	}()
	return h.Server.Watch(request, stream)
}

// refreshStatus sets the status of the server and of berth's service. After Shutdown, both stay NOT_SERVING.
func (h *healthService) refreshStatus(ctx context.Context) {
	h.refreshes.Do(func() {
		// Other callers get this result too, so it must not depend on this caller's deadline.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readinessTimeout)
		defer cancel()
		status, err := healthpb.HealthCheckResponse_SERVING, h.checkReadiness(ctx)
		if err != nil {
			status = healthpb.HealthCheckResponse_NOT_SERVING
		}
		if err != nil && !h.isFailing {
			h.logger.Warn("health is NOT_SERVING", "error", err)
		} else if err == nil && h.isFailing {
			h.logger.Info("health is SERVING again")
		}
		h.isFailing = err != nil
		h.SetServingStatus("", status)
		h.SetServingStatus(api.Berth_ServiceDesc.ServiceName, status)
	})
}
