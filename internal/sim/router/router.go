// Package router is the HTTP layer that all simulated clouds share. It buffers each request, applies the cloud's
// injected faults and replication lag, authenticates, calls the handler under the front end's lock, and writes the
// response. A front end supplies only its handlers, its credential check and its error format.
//
// A router starts no goroutine and never sleeps, so it also works inside a testing/synctest bubble.
package router

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"

	"github.com/berth/berth/internal/sim"
)

// Config describes one API of a simulated cloud.
type Config struct {
	Cloud *sim.Cloud
	// Mutex guards the front end's own state. The router holds it from BeforeCall until the response is encoded,
	// so a response may refer to that state without copying it.
	Mutex *sync.RWMutex
	// ConcurrentReads makes calls that are not mutating take only the read lock. Their handlers must not write.
	ConcurrentReads bool
	// PathPrefix is put before the path of each pattern. It is not part of a call's name.
	PathPrefix string
	// BeforeCall, if set, runs before each execution of a call, including a call that is then rejected.
	BeforeCall func()
	// Authenticate, if set, reports whether the request has valid credentials.
	Authenticate func(*Request) bool
	// EncodeError returns the API's response for a handler's error or for one of this package's errors.
	EncodeError func(*Request, error) *Response
}

// Handler executes one call. The response is ignored if the error is not nil.
type Handler func(*Request) (*Response, error)

// Router is the http.Handler of one API. Register all patterns before it serves the first request.
type Router struct {
	config   Config
	mux      *http.ServeMux
	patterns []string
}

// New returns a router without routes.
func New(config Config) *Router { return &Router{config: config, mux: http.NewServeMux()} }

// Handle registers a handler for calls of the kind op. The pattern has the syntax of http.ServeMux.
func (r *Router) Handle(pattern string, op sim.Op, handler Handler) {
	r.HandleDynamic(pattern, func(*Request) (sim.Call, Handler) { return sim.Call{Op: op}, handler })
}

// HandleDynamic registers a pattern whose call and handler depend on the request's content. A call without a name
// is named after the pattern. The function resolve runs without the lock, so it may read only the request.
func (r *Router) HandleDynamic(pattern string, resolve func(*Request) (sim.Call, Handler)) {
	r.patterns = append(r.patterns, pattern)
	r.mux.HandleFunc(strings.Replace(pattern, "/", r.config.PathPrefix+"/", 1), func(w http.ResponseWriter, raw *http.Request) {
		request, err := readRequest(raw, r.config.Cloud)
		if err != nil {
			r.config.EncodeError(request, ErrMalformed).encodeBody().writeTo(w)
			return
		}
		call, handler := resolve(request)
		request.Call = sim.Call{Op: call.Op, Name: cmp.Or(call.Name, pattern)}
		r.serveCall(w, request, handler)
	})
}

// Patterns returns the registered patterns, without Config.PathPrefix.
func (r *Router) Patterns() []string { return r.patterns }

// ServeHTTP serves one request. It aborts the connection if an injected fault loses the response or delays the call.
func (r *Router) ServeHTTP(w http.ResponseWriter, raw *http.Request) { r.mux.ServeHTTP(w, raw) }

func (r *Router) serveCall(w http.ResponseWriter, request *Request, handler Handler) {
	var encoded encodedResponse
	hasResponse := r.config.Cloud.DeliverCall(request.Call, func(rejection sim.FaultKind, isAwaited bool) {
		lock := r.selectLock(request.Call.Op)
		lock.Lock()
		defer lock.Unlock()
		// Each execution gets its own copy of the request, because a repeated read picks its own replica.
		response := r.executeCall(new(*request), rejection, handler)
		if isAwaited {
			encoded = response.encodeBody()
		}
	})
	if !hasResponse {
		panic(http.ErrAbortHandler)
	}
	encoded.writeTo(w)
}

func (r *Router) selectLock(op sim.Op) sync.Locker {
	if r.config.ConcurrentReads && !op.IsMutating() {
		return r.config.Mutex.RLocker()
	}
	return r.config.Mutex
}

func (r *Router) executeCall(request *Request, rejection sim.FaultKind, handler Handler) *Response {
	if r.config.BeforeCall != nil {
		r.config.BeforeCall()
	}
	if err := r.checkAdmission(request, rejection); err != nil {
		return r.config.EncodeError(request, err)
	}
	response, err := handler(request)
	if err != nil {
		return r.config.EncodeError(request, err)
	}
	return response
}

// checkAdmission returns the error that keeps a call from its handler, or nil. Throttling and outages take
// precedence over invalid credentials, because in a real cloud they occur in front of the service.
func (r *Router) checkAdmission(request *Request, rejection sim.FaultKind) error {
	isBeforeAuthentication := rejection == sim.Throttle || rejection == sim.Outage
	if !isBeforeAuthentication && r.config.Authenticate != nil && !r.config.Authenticate(request) {
		return ErrUnauthenticated
	}
	return faultErrors[rejection]
}

// encodedResponse is a response whose body no longer refers to the front end's state.
type encodedResponse struct {
	*Response
	body *bytes.Buffer
}

// bufferPool saves an allocation for each poll, of which a test makes thousands.
var bufferPool = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// encodeBody encodes the body into a pooled buffer. A body that cannot be encoded yields the status 500.
func (r *Response) encodeBody() encodedResponse {
	buffer := bufferPool.Get().(*bytes.Buffer)
	buffer.Reset()
	if r.writeBody != nil {
		if err := r.writeBody(buffer); err != nil {
			return NewTextResponse(http.StatusInternalServerError, "encode the response: "+err.Error()).encodeBody()
		}
	}
	return encodedResponse{r, buffer}
}

func (e encodedResponse) writeTo(w http.ResponseWriter) {
	defer bufferPool.Put(e.body)
	maps.Copy(w.Header(), e.Header)
	if e.ContentType != "" {
		w.Header().Set("Content-Type", e.ContentType)
	}
	w.WriteHeader(e.Status)
	_, _ = io.Copy(w, e.body) // A write fails only if the client has disconnected.
}
