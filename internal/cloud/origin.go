package cloud

// LaunchTag holds LaunchSpec.Token on the server that the launch has created.
const LaunchTag = TagPrefix + "launch"

// OriginTag is set on a server whose launch has recorded evidence of its Origin, on the clouds where format 1 recorded none. It
// distinguishes a clone, which has the tag without the evidence, from a server of format 1, which has neither.
const OriginTag = TagPrefix + "origin"

// Origin says whether a server was created by the launch that its LaunchTag names. A console's "launch more like
// this" copies all tags, so a driver determines the origin from a property that is not copied.
type Origin int

// The origins of a server.
const (
	// OriginUnknown means that there is no evidence either way.
	OriginUnknown Origin = iota
	// OriginLaunch means that the launch, or a late or repeated delivery of its request, created the server.
	OriginLaunch
	// OriginClone means that the server has only copied the tags.
	OriginClone
	// OriginDisputed means that the launch may have created the server, but that someone else has started it since.
	OriginDisputed
)
