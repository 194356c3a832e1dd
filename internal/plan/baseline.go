package plan

import (
	"fmt"

	"github.com/berth/berth/internal/cloud"
)

// Baseline is the state that a rollback returns a server to. An operation reports a rollback, or that nothing was changed, only if a read agrees with it.
type Baseline struct {
	Server    string `json:"server"`
	IsRunning bool   `json:"running,omitempty"`
	// Type is set if the operation changes the server's type.
	Type string `json:"type,omitempty"`
	// Attached and Detached are the operation's volumes that the server has, and does not have.
	Attached []string `json:"attached,omitempty"`
	Detached []string `json:"detached,omitempty"`
}

func newBaseline(o Observation) Baseline {
	baseline := Baseline{Server: o.Server.ID, IsRunning: o.Server.State == cloud.Running}
	for _, attachment := range o.listAttachments() {
		switch attachment.State {
		case cloud.Attached:
			baseline.Attached = append(baseline.Attached, attachment.Volume)
		case "":
			baseline.Detached = append(baseline.Detached, attachment.Volume)
		default:
			// An attachment that was in transition may have ended either way.
		}
	}
	return baseline
}

// ListDifferences describes each way in which the server is not as it was.
func (b Baseline) ListDifferences(server cloud.Server) (differences []string) {
	if server.IsDeleted() {
		return []string{fmt.Sprintf("server %s no longer exists", b.Server)}
	}
	// Working and Starting are accepted, because a reboot or a migration that someone else began does not mean that berth has left the server stopped.
	if b.IsRunning && server.State != cloud.Running && server.State != cloud.Working && server.State != cloud.Starting {
		differences = append(differences, fmt.Sprintf("server %s is %s", b.Server, server.Detail))
	}
	if b.Type != "" && server.Type != b.Type {
		differences = append(differences, fmt.Sprintf("server %s has the type %s", b.Server, server.Type))
	}
	for _, volumeID := range b.Attached {
		if attachment, _ := server.FindAttachment(volumeID); attachment.State != cloud.Attached {
			differences = append(differences, fmt.Sprintf("server %s does not have volume %s", b.Server, volumeID))
		}
	}
	for _, volumeID := range b.Detached {
		if attachment, _ := server.FindAttachment(volumeID); attachment.State == cloud.Attached || attachment.State == cloud.Attaching {
			differences = append(differences, fmt.Sprintf("server %s has volume %s", b.Server, volumeID))
		}
	}
	return differences
}
