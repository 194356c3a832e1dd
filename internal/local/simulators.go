package local

import (
	"github.com/berth/berth/internal/cloud/aws"
	"github.com/berth/berth/internal/cloud/gce"
	"github.com/berth/berth/internal/cloud/openstack"
	"github.com/berth/berth/internal/cloud/scaleway"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/gcesim"
	"github.com/berth/berth/internal/sim/openstacksim"
	"github.com/berth/berth/internal/sim/scalewaysim"
	"github.com/berth/berth/internal/worker"
)

func newAWS(options sim.Options, url string) *Cloud {
	api := ec2sim.New(options)
	credentials := &aws.Credentials{AccessKeyID: ec2sim.AccessKeyID, SecretAccessKey: ec2sim.SecretAccessKey}
	return &Cloud{
		Cloud: api.Cloud, Frontend: api, Env: ec2sim.BuildEnv(url),
		config: worker.Cloud{AWS: &aws.Config{Region: ec2sim.Region, Endpoint: url, Credentials: credentials}},
	}
}

func newOpenStack(options sim.Options, url string) *Cloud {
	api := openstacksim.New(options)
	credentials := &openstack.Credentials{
		AuthURL: openstacksim.BuildAuthURL(url), Username: openstacksim.Username, Password: openstacksim.Password,
		Project: openstacksim.Project, Domain: openstacksim.Domain,
	}
	return &Cloud{
		Cloud: api.Cloud, Frontend: api, Env: openstacksim.BuildEnv(url),
		config: worker.Cloud{OpenStack: &openstack.Config{Credentials: credentials}},
	}
}

func newGCE(options sim.Options, url string) *Cloud {
	api := gcesim.New(options)
	return &Cloud{
		Cloud: api.Cloud, Frontend: api, Env: gcesim.BuildEnv(url),
		config: worker.Cloud{GCE: &gce.Config{Project: gcesim.Project, Endpoint: gcesim.BuildEndpoint(url), Token: gcesim.Token}},
	}
}

func newScaleway(options sim.Options, url string) *Cloud {
	api := scalewaysim.New(options)
	credentials := &scaleway.Credentials{AccessKey: scalewaysim.AccessKey, SecretKey: scalewaysim.SecretKey}
	return &Cloud{
		Cloud: api.Cloud, Frontend: api, Env: scalewaysim.BuildEnv(url),
		config: worker.Cloud{Scaleway: &scaleway.Config{Region: scalewaysim.Region, Endpoint: url, Credentials: credentials}},
	}
}
