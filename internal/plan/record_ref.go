package plan

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/cloud"
)

// RecordRef identifies the record of one operation in a server's tags. A move, a destroy and a replace check it before each change,
// because only the cloud's state shows what has happened since a backup of Temporal's database was taken.
type RecordRef struct {
	Server    string `json:"server"`
	Key       string `json:"key"`
	Token     string `json:"token"`
	Operation string `json:"operation,omitempty"`
	// IsCommitted means that this run has passed the commit point.
	IsCommitted bool `json:"committed,omitempty"`
}

// RecordStatus is the result of comparing a RecordRef with a server's tags.
type RecordStatus string

// The statuses of a record.
const (
	// RecordCurrent means that the tags are as this run has left them.
	RecordCurrent RecordStatus = "current"
	// RecordCommitted means that the tags show the commit point as passed, although this run has not passed it.
	RecordCommitted RecordStatus = "committed"
	// RecordRetired means that the server has been replaced and kept, or has the record of a later operation.
	RecordRetired RecordStatus = "retired"
	// RecordRemoved means that the operation has ended, or that someone else has removed its tags.
	RecordRemoved RecordStatus = "removed"
	// RecordServerDeleted means that the server no longer exists, so that nothing can be rolled back to it.
	RecordServerDeleted RecordStatus = "deleted with the server"
)

// GetStatus evaluates a read of the record's server.
func (r RecordRef) GetStatus(server cloud.Server) RecordStatus {
	record, _ := readRecordAt(r.Key, server)
	switch {
	case server.IsDeleted():
		return RecordServerDeleted
	case record.Token == "" && server.Tags[ReplacedByTag] == "":
		return RecordRemoved
	case record.Token != r.Token || record.Operation != r.Operation:
		return RecordRetired
	case r.Key == RecordTag && server.Tags[CommittedTag] != "" && !r.IsCommitted:
		return RecordCommitted
	}
	return RecordCurrent
}

// GetFirstPartKey returns the key of the record's first tag. Its value includes the token, so it distinguishes two records under one key.
func GetFirstPartKey(key string) string { return getPartKey(key, 0) }

// Precondition is the state that a server must have when an operation writes its record. It has the parts that a completed
// operation would have changed, so that a run from a restored backup does not repeat that operation.
type Precondition struct {
	// Volumes must all be attached.
	Volumes []string `json:"volumes,omitempty"`
	Image   string   `json:"image,omitempty"`
	Type    string   `json:"type,omitempty"`
	// ReplacedBy is the value of ReplacedByTag.
	ReplacedBy string `json:"replaced_by,omitempty"`
	// IsStopped requires a stopped server, because the plan neither drains nor releases it, and leaves it stopped.
	IsStopped bool `json:"stopped,omitempty"`
	// EarlierRecord, if set, is the key of the record that the plan continues, which must still be there.
	EarlierRecord string `json:"earlier_record,omitempty"`
	// PendingMetadata, if set, is a file of metadata that the server must not have yet.
	PendingMetadata string `json:"pending_metadata,omitempty"`
}

func newPrecondition(server cloud.Server, attachments []cloud.Attachment) Precondition {
	attached := cloud.FilterSlice(attachments, func(a cloud.Attachment) bool { return a.State == cloud.Attached })
	return Precondition{Volumes: slices.Sorted(slices.Values(GetVolumeIDs(attached))), Image: server.Image, ReplacedBy: server.Tags[ReplacedByTag]}
}

// FindDifference returns a verb phrase for what has happened to the server, or "" if the precondition holds. It does not check PendingMetadata.
func (p Precondition) FindDifference(server cloud.Server) string {
	switch {
	case server.IsDeleted():
		return "has been deleted"
	case server.Tags[ReplacedByTag] != p.ReplacedBy:
		return "has been replaced"
	case p.IsStopped && server.State != cloud.Stopped:
		return "has been started"
	case p.EarlierRecord != "" && server.Tags[p.EarlierRecord] == "":
		return "has lost the record of the unfinished operation"
	case p.Image != "" && server.Image != p.Image:
		return "has been given another image"
	case p.Type != "" && server.Type != p.Type:
		return "has been given another type"
	}
	for _, volumeID := range p.Volumes {
		if _, isAttached := server.FindAttachment(volumeID); !isAttached {
			return fmt.Sprintf("has lost volume %s", volumeID)
		}
	}
	return ""
}

// newWriteRecord returns the action that writes the record under key.
func (r Record) newWriteRecord(serverID, key string, precondition Precondition) WriteRecord {
	return WriteRecord{Ref: r.newRef(serverID, key), Tags: r.EncodeTagsAt(key), Precondition: precondition}
}

func (r Record) newRef(serverID, key string) RecordRef {
	return RecordRef{Server: serverID, Key: key, Token: r.Token, Operation: r.Operation}
}
