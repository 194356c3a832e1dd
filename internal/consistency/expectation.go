// Package consistency tracks the changes that berth has sent, so that a read which does not show them
// is recognised as stale. It is pure: callers supply the reads and the time.
package consistency

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/berth/berth/internal/cloud"
)

// Property is the part of a server's state that a change sets. Its values are stored in histories.
type Property string

// The properties.
const (
	Existence  Property = "existence"
	Power      Property = "power"
	Attachment Property = "attachment"
	Tag        Property = "tag"
	Type       Property = "type"
	// Launch is whether a search for a launch token finds a server. It belongs to the server that is being replaced.
	Launch Property = "launch"
)

// Status is how much of a change reads have shown.
type Status int

// The statuses.
const (
	// Sent means that the cloud has not rejected the change, and no read has shown it. It may have been applied.
	Sent Status = iota
	// Observed means that a read has shown the change, in progress or complete.
	Observed
	// Completed means that a read has shown the change complete.
	Completed
)

// Key identifies a property of one server.
type Key struct {
	Property Property `json:"property"`
	Server   string   `json:"server"`
	// Name is the volume's ID, the tag's key or the launch token.
	Name string `json:"name,omitempty"`
}

// Expectation is what reads must show as the result of one change.
type Expectation struct {
	Key
	// Value is empty for a server, an attachment or a tag that must be absent.
	Value  string `json:"value,omitempty"`
	Status Status `json:"status,omitempty"`
	// IsInitial means that the server was launched with this value, and so has had no other.
	IsInitial bool `json:"initial,omitempty"`
	// IsReversal means that the property has had this value before within the consistency
	// window, so that a read which shows the value may be from before the change.
	IsReversal bool `json:"reversal,omitempty"`
	// Successor is the server that has replaced Server. Operations on it read Server too, to learn whether that replace has ended.
	Successor string `json:"successor,omitempty"`
	// ExpiresAt is the end of the consistency window, after which every read reflects the change.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

const present = "present"

func formatPresence(isPresent bool) string {
	if isPresent {
		return present
	}
	return ""
}

// ExpectExistence returns the expectation of a launch that has returned the server's ID, or of a delete.
func ExpectExistence(serverID string, exists bool) Expectation {
	return Expectation{Property: Existence, Server: serverID, Value: formatPresence(exists)}
}

// ExpectPower returns the expectation of a start or a stop. state is Running or Stopped.
func ExpectPower(serverID string, state cloud.ServerState) Expectation {
	return Expectation{Property: Power, Server: serverID, Value: string(state)}
}

// ExpectType returns the expectation of a resize, or of its revert.
func ExpectType(serverID, machineType string) Expectation {
	return Expectation{Property: Type, Server: serverID, Value: machineType}
}

// ExpectAttachment returns the expectation of an attach or a detach.
func ExpectAttachment(serverID, volumeID string, isAttached bool) Expectation {
	return Expectation{Property: Attachment, Server: serverID, Name: volumeID, Value: formatPresence(isAttached)}
}

// ExpectTag returns the expectation of setting one of berth's tags or, with an empty value, of removing it.
func ExpectTag(serverID, key, value string) Expectation {
	return Expectation{Property: Tag, Server: serverID, Name: key, Value: hashTagValue(value)}
}

// ExpectLaunch returns the expectation of a launch whose server's ID is not known.
func ExpectLaunch(predecessorID, token string) Expectation {
	return Expectation{Property: Launch, Server: predecessorID, Name: token, Value: present}
}

// hashTagValue keeps expectations small, since each activity's input has them.
func hashTagValue(value string) string {
	if value == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(value))
	return hex.EncodeToString(sum[:6])
}

// IsContradictedByServer reports whether a read of a server lacks the change. A server that the read omits has no State.
func (e Expectation) IsContradictedByServer(server cloud.Server) bool {
	if server.ID != e.Server {
		return false
	}
	switch e.Property {
	case Existence:
		if e.Value == present {
			return server.State == ""
		}
		return server.State != "" && server.State != cloud.Deleting
	case Power:
		return !e.acceptsPower(server.State)
	case Attachment:
		attachment, _ := server.FindAttachment(e.Name)
		// Some clouds show a change in progress only as a task of the server.
		return !e.acceptsAttachment(attachment.State) && (e.Status == Completed || server.State != cloud.Working)
	case Type:
		return server.Type != e.Value && (e.Status == Completed || server.State != cloud.Working)
	case Tag:
		return e.IsContradictedByTags(server.ID, server.Tags)
	default:
		return false
	}
}

// IsContradictedByTags reports whether a read of a server's tags lacks the change.
func (e Expectation) IsContradictedByTags(serverID string, tags map[string]string) bool {
	return e.Property == Tag && e.Server == serverID && e.Value != hashTagValue(tags[e.Name])
}

// IsContradictedByVolume reports whether a read of a volume lacks the change. Only the server's view
// shows every change in progress, so a volume can contradict only one that is complete.
func (e Expectation) IsContradictedByVolume(volume cloud.Volume) bool {
	attachment, _ := volume.FindAttachment(e.Server)
	return e.Property == Attachment && e.Name == volume.ID && e.Status == Completed && !e.acceptsAttachment(attachment.State)
}

// IsContradictedBySearch reports whether a search for a launch token lacks the change.
func (e Expectation) IsContradictedBySearch(token string, found []cloud.Server) bool {
	return e.Property == Launch && e.Name == token && len(found) == 0
}

func (e Expectation) acceptsPower(state cloud.ServerState) bool {
	switch {
	case state == cloud.ServerState(e.Value):
		return true
	case state == cloud.Working || state == cloud.Failed || state == cloud.Suspended || state == cloud.Deleting:
		// Neither a start nor a stop begins from these states, so they are no sign of an old read.
		return true
	case e.Value == string(cloud.Running):
		return e.Status != Completed && state == cloud.Starting
	}
	return e.Status != Completed && state == cloud.Stopping
}

func (e Expectation) acceptsAttachment(state cloud.AttachmentState) bool {
	if e.Value == present {
		return state == cloud.Attached || e.Status != Completed && state == cloud.Attaching
	}
	return state == "" || state == cloud.Reserved || e.Status != Completed && state == cloud.Detaching
}
