package gce

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/api/compute/v1"
)

func TestOtherServicesAreReachedBesideTheComputeEndpoint(t *testing.T) {
	t.Parallel()
	for endpoint, expected := range map[string]string{
		"https://compute.googleapis.com/compute/v1/":       "https://iam.googleapis.com/v1/name",
		"https://compute-psc.p.googleapis.com/compute/v1/": "https://iam-psc.p.googleapis.com/v1/name",
		"http://127.0.0.1:8080/compute/v1/":                "http://127.0.0.1:8080/iam/v1/name",
	} {
		driver := Driver{api: &compute.Service{BasePath: endpoint}}
		assert.Equal(t, expected, driver.buildServiceURL("iam", "name"))
	}
}
