// Command terraform-provider-berth is berth's provider for Terraform and OpenTofu, which start it themselves.
package main

import (
	"context"
	"log"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"

	"github.com/berth/berth/terraform/provider"
)

func main() {
	err := providerserver.Serve(context.Background(), provider.New, providerserver.ServeOpts{Address: "registry.terraform.io/berth/berth"})
	if err != nil {
		log.Fatal(err)
	}
}
