package gce

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"google.golang.org/api/googleapi"
)

// The checks use single methods of other APIs, whose generated clients would add megabytes to the binary.

// buildServiceURL returns the URL of a resource in the v1 API of another Google service. It derives the host from that of Compute
// Engine's endpoint, so that a private endpoint's traffic stays private. An endpoint with any other host gets the service as a path.
func (d *Driver) buildServiceURL(service, resource string) string {
	scheme, address, _ := strings.Cut(d.api.BasePath, "://")
	host, _, _ := strings.Cut(address, "/")
	if domain, isCompute := strings.CutPrefix(host, "compute"); isCompute && strings.HasSuffix(domain, ".googleapis.com") {
		return scheme + "://" + service + domain + "/v1/" + resource
	}
	return scheme + "://" + host + "/" + service + "/v1/" + resource
}

// sendRequest sends a JSON body, which may be nil, and decodes the response.
func sendRequest[Response any](ctx context.Context, client *http.Client, method, url string, body []byte) (decoded Response, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return decoded, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return decoded, err
	}
	defer response.Body.Close()
	if err := googleapi.CheckResponse(response); err != nil {
		return decoded, err
	}
	err = json.NewDecoder(response.Body).Decode(&decoded)
	return decoded, err
}
