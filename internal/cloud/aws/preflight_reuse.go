package aws

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
)

// passLifetime is how long a check's pass can be reused for an equal check.
const passLifetime = 10 * time.Second

// errPassReused is the result of a check that is not sent. Like every error but a denial, it yields no finding.
var errPassReused = errors.New("the check was not sent, because an equal one has just passed")

// checkSubject is in the context of each request that is a preflight check.
type checkSubject struct {
	// passTimes has the time at which a check has last passed, by its action and its key.
	passTimes *apiclient.Cache[string, time.Time]
	// key is equal for two checks with equal subjects.
	key string
}

type checkKey struct{}

// markAsCheck marks the requests under ctx as preflight checks, of a subject that decides their result.
func markAsCheck[Subject any](ctx context.Context, d *Driver, subject Subject) context.Context {
	const keyLength = 32
	encoded, _ := json.Marshal(subject) // Each subject is plain data, which always encodes.
	return context.WithValue(ctx, checkKey{}, checkSubject{passTimes: d.passTimes, key: apiclient.HashParts(keyLength, string(encoded))})
}

// canReusePass reports whether the check belongs to a dry run, and an equal one has passed within passLifetime.
// An operation that goes on to change something always sends its checks.
func (s checkSubject) canReusePass(ctx context.Context, action string) bool {
	passedAt, hasPassed := s.passTimes.Get(action + s.key)
	return cloud.IsDryRun(ctx) && hasPassed && time.Since(passedAt) < passLifetime
}

func (s checkSubject) recordResult(action string, err error) {
	switch {
	case hasCode(err, "DryRunOperation"):
		s.passTimes.Add(action+s.key, time.Now())
	case isDenial(err):
		s.passTimes.Remove(action + s.key)
	}
}

// removeUniqueValues returns the tags in order, without the values that differ for each resource or operation: the name's and berth's own.
func removeUniqueValues(tags []types.Tag) []types.Tag {
	return cloud.MapSlice(toTags(toTagMap(tags)), func(tag types.Tag) types.Tag {
		if key := orZero(tag.Key); key == nameTag || cloud.IsOwnTag(key) {
			tag.Value = nil
		}
		return tag
	})
}

// getLaunchSubject returns a request that is equal for the copies of servers that differ only in their names.
func getLaunchSubject(request ec2.RunInstancesInput) ec2.RunInstancesInput {
	request.TagSpecifications = cloud.MapSlice(request.TagSpecifications, func(specification types.TagSpecification) types.TagSpecification {
		specification.Tags = removeUniqueValues(specification.Tags)
		return specification
	})
	return request
}

// getStartSubject returns what a policy can make the start of an instance depend on, except for its ID and name. A policy
// that names instances is still noticed, by the checks of the same instance's stop and tags.
func getStartSubject(i types.Instance) types.Instance {
	return types.Instance{
		InstanceType: i.InstanceType, Placement: i.Placement, IamInstanceProfile: i.IamInstanceProfile, Licenses: i.Licenses, Tags: removeUniqueValues(i.Tags),
		EbsOptimized: i.EbsOptimized, MetadataOptions: i.MetadataOptions, RootDeviceType: i.RootDeviceType, InstanceLifecycle: i.InstanceLifecycle,
	}
}
