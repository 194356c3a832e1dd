// Package visibility reads Temporal's records of workflow runs, and detects and registers berth's search attributes.
package visibility

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/berth/berth/api"
)

const cacheTTL = time.Minute

// Cache remembers for a minute which attributes a namespace has. Its zero value is ready to use.
type Cache struct {
	resources, state cachedBool
}

// HasResources reports whether the namespace has api.SearchCloud, api.SearchServer and api.SearchVolume.
func (c *Cache) HasResources(ctx context.Context, temporal client.Client) bool {
	return c.resources.hasAttributes(ctx, temporal, api.SearchCloud, api.SearchServer, api.SearchVolume)
}

// HasState reports whether the namespace has api.SearchState.
func (c *Cache) HasState(ctx context.Context, temporal client.Client) bool {
	return c.state.hasAttributes(ctx, temporal, api.SearchState)
}

type cachedBool struct {
	mutex  sync.Mutex
	value  bool
	readAt time.Time
}

func (c *cachedBool) hasAttributes(ctx context.Context, temporal client.Client, names ...string) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if time.Since(c.readAt) > cacheTTL {
		// Any other error says nothing about the attributes, so the previous value stays, and the next call asks again.
		if err := queryAttributes(ctx, temporal, names...); err == nil || isUnregistered(err) {
			c.value, c.readAt = err == nil, time.Now()
		}
	}
	return c.value
}

// queryAttributes fails if one of the names is not registered. Unlike a list of the attributes, a query needs no operator permission.
func queryAttributes(ctx context.Context, temporal client.Client, names ...string) error {
	query := strings.Join(append([]string{"WorkflowId"}, names...), " = '-' AND ") + " = '-'"
	_, err := temporal.CountWorkflow(ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: query})
	return err
}

func isUnregistered(err error) bool {
	_, ok := errors.AsType[*serviceerror.InvalidArgument](err)
	return ok
}

// RegisterState adds api.SearchState to the client's namespace if that lacks it, and waits until queries accept it or ctx ends.
func RegisterState(ctx context.Context, temporal client.Client) error {
	if err := queryAttributes(ctx, temporal, api.SearchState); !isUnregistered(err) {
		return err
	}
	namespace := GetNamespace(temporal)
	_, err := temporal.OperatorService().AddSearchAttributes(ctx, &operatorservice.AddSearchAttributesRequest{
		Namespace: namespace, SearchAttributes: map[string]enumspb.IndexedValueType{api.SearchState: enumspb.INDEXED_VALUE_TYPE_KEYWORD},
	})
	// Another worker may have registered it meanwhile.
	if _, exists := errors.AsType[*serviceerror.AlreadyExists](err); err != nil && !exists {
		return fmt.Errorf("add search attribute %s to namespace %q: %w", api.SearchState, namespace, err)
	}
	// Temporal's services cache the namespace, and refresh it every few seconds.
	const pollInterval = 200 * time.Millisecond
	for {
		if err := queryAttributes(ctx, temporal, api.SearchState); !isUnregistered(err) {
			return err
		}
		time.Sleep(pollInterval)
	}
}

// GetNamespace returns the client's namespace. The SDK has no getter for it, but fills it into
// a request that lacks one. With a cancelled context, that request is not sent.
func GetNamespace(temporal client.Client) string {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	request := &workflowservice.CountWorkflowExecutionsRequest{}
	_, _ = temporal.CountWorkflow(ctx, request)
	return request.GetNamespace()
}
