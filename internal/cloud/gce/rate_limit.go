package gce

import (
	"net/http"
	"strings"

	"github.com/berth/berth/internal/cloud/apiclient"
)

// selectBucket has one bucket for each group of methods that has its own quota, so that polls never delay a change.
// By default Google allows each group 1,500 requests a minute, which equals one minute's refill plus the burst.
// Permission checks have a bucket of their own, so that they delay neither polls nor changes.
func selectBucket(request *http.Request) apiclient.Bucket {
	bucket := apiclient.Bucket{Name: "changes", PerSecond: 20, Burst: 300}
	switch {
	case strings.Contains(request.URL.Path, "/operations"):
		bucket.Name = "operations"
	case strings.HasSuffix(request.URL.Path, "testIamPermissions"):
		bucket = apiclient.Bucket{Name: "checks", PerSecond: 10, Burst: 100}
	case request.Method == http.MethodGet, strings.HasSuffix(request.URL.Path, "/getHealth"), strings.HasSuffix(request.URL.Path, "/listInstances"):
		bucket.Name = "reads"
	}
	return bucket
}
