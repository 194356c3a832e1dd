package router

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/berth/berth/internal/sim"
)

// Request is an HTTP request that has been read completely, so that its call can be executed twice, or after the
// connection has closed. Form holds the parameters of the query string and of a form-encoded body.
type Request struct {
	*http.Request
	// Body is the request's body, unless that is form-encoded.
	Body []byte
	// Call is how the cloud counts this request.
	Call sim.Call

	cloud *sim.Cloud
	// view is nil until the first call of GetView.
	view *sim.View
}

// readRequest returns a request even if it fails, because Config.EncodeError needs one.
func readRequest(raw *http.Request, cloud *sim.Cloud) (*Request, error) {
	request := &Request{Request: raw, cloud: cloud}
	err := raw.ParseForm()
	if err == nil && raw.Body != nil && raw.Body != http.NoBody {
		request.Body, err = io.ReadAll(raw.Body)
	}
	return request, err
}

// GetView returns the state that the call sees: for sim.OpRead that of one replica, which may lag, and for any other
// call the current state. The replica is picked on first use, so that a read of static data triggers no sim.Stale fault.
func (r *Request) GetView() sim.View {
	if r.Call.Op != sim.OpRead {
		return r.cloud.ConsistentView()
	}
	if r.view == nil {
		r.view = new(r.cloud.NewReadView())
	}
	return *r.view
}

// DecodeJSON returns the request's body as a T. Fields that cannot be decoded keep their zero values,
// which the handler's own validation then rejects in the cloud's error format.
func DecodeJSON[T any](r *Request) (body T) {
	_ = json.Unmarshal(r.Body, &body)
	return body
}
