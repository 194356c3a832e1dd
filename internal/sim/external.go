package sim

import (
	"fmt"
	"maps"
	"slices"
)

// The methods in this file are the actions of the external actor: a person or a program that uses the same account
// without berth. They take the cloud's usual latencies, become visible after Lag.External, are not counted as API
// calls, and never record a violation.

// ExternalKind is a kind of action of the external actor.
type ExternalKind string

// The kinds of external action.
const (
	ExternalReboot       ExternalKind = "reboot"
	ExternalStart        ExternalKind = "start"
	ExternalStop         ExternalKind = "stop"
	ExternalDelete       ExternalKind = "delete server"
	ExternalAttach       ExternalKind = "attach"
	ExternalDetach       ExternalKind = "detach"
	ExternalDeleteVolume ExternalKind = "delete volume"
	ExternalTag          ExternalKind = "tag"
	ExternalClone        ExternalKind = "clone"
	ExternalHang         ExternalKind = "hang"
	ExternalFail         ExternalKind = "fail"
)

// ExternalAction is one action of the external actor that the cloud accepted.
type ExternalAction struct {
	Kind ExternalKind
	// Server and Volume are the IDs that the action named. For a clone, Server is the original.
	Server, Volume string
	// Instant is when the cloud accepted the action. The action completes later, after its latency.
	Instant
}

// ListExternalActions returns the accepted actions of the external actor, oldest first.
func (c *Cloud) ListExternalActions() []ExternalAction {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.externalActions)
}

// runExternal calls perform with the external actor's handle, and records the action if it succeeds.
func (c *Cloud) runExternal(action ExternalAction, perform func(actor *Cloud) error) error {
	if err := perform(&Cloud{state: c.state, external: true}); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	action.Instant = Instant{c.revision, c.options.Now()}
	c.externalActions = append(c.externalActions, action)
	return nil
}

// RebootServerExternally restarts a guest. The guest accepts no scripts while it boots, and keeps its mounts.
func (c *Cloud) RebootServerExternally(serverID string) error {
	return c.runExternal(ExternalAction{Kind: ExternalReboot, Server: serverID}, func(actor *Cloud) error {
		actor.mu.Lock()
		defer actor.mu.Unlock()
		if s, _ := actor.servers.getRow(serverID); s.State != Running || s.IsHung {
			return ErrServerState
		}
		actor.bootGuest(serverID)
		return nil
	})
}

// HangServer stops the kernel of a running server, which the cloud still reports as running.
func (c *Cloud) HangServer(serverID string) error {
	return c.crashServer(ExternalHang, serverID, Running)
}

// FailServer is HangServer, after which the cloud reports the server as failed.
func (c *Cloud) FailServer(serverID string) error {
	return c.crashServer(ExternalFail, serverID, Failed)
}

func (c *Cloud) crashServer(kind ExternalKind, serverID string, reportedState ServerState) error {
	return c.runExternal(ExternalAction{Kind: kind, Server: serverID}, func(actor *Cloud) error {
		actor.mu.Lock()
		defer actor.mu.Unlock()
		s, _ := actor.servers.getRow(serverID)
		if s.State != Running {
			return ErrServerState
		}
		if s.IsHung, s.State = true, reportedState; s.Agent == AgentOnline || s.Agent == AgentBooting {
			s.Agent = AgentOffline
		}
		actor.servers.putRow(serverID, s, actor.newWriteInfo())
		return nil
	})
}

// StartServerExternally starts a stopped server, whose guest then mounts its AutoMount volumes.
func (c *Cloud) StartServerExternally(serverID string) error {
	return c.runExternal(ExternalAction{Kind: ExternalStart, Server: serverID}, func(actor *Cloud) error { return actor.StartServer(serverID) })
}

// StopServerExternally stops a running server.
func (c *Cloud) StopServerExternally(serverID string) error {
	return c.runExternal(ExternalAction{Kind: ExternalStop, Server: serverID}, func(actor *Cloud) error { return actor.StopServer(serverID) })
}

// ForceStopServerExternally cuts the power of a server that is running, stopping or failed.
func (c *Cloud) ForceStopServerExternally(serverID string) error {
	return c.runExternal(ExternalAction{Kind: ExternalStop, Server: serverID}, func(actor *Cloud) error { return actor.ForceStopServer(serverID) })
}

// DeleteServerExternally deletes a server, with each volume whose delete flag is set.
func (c *Cloud) DeleteServerExternally(serverID string) error {
	return c.runExternal(ExternalAction{Kind: ExternalDelete, Server: serverID}, func(actor *Cloud) error { return actor.DeleteServer(serverID) })
}

// AttachVolumeExternally attaches a volume under a free device name. deleteWithServer is its delete-on-termination flag.
func (c *Cloud) AttachVolumeExternally(serverID, volumeID string, deleteWithServer bool) error {
	return c.runExternal(ExternalAction{Kind: ExternalAttach, Server: serverID, Volume: volumeID}, func(actor *Cloud) error {
		_, err := actor.AttachVolume(Attachment{Server: serverID, Volume: volumeID, DeleteWithServer: deleteWithServer})
		return err
	})
}

// DetachVolumeExternally unmounts and detaches a data volume.
func (c *Cloud) DetachVolumeExternally(serverID, volumeID string) error {
	return c.runExternal(ExternalAction{Kind: ExternalDetach, Server: serverID, Volume: volumeID}, func(actor *Cloud) error {
		actor.mu.Lock()
		defer actor.mu.Unlock()
		s, _ := actor.servers.getRow(serverID)
		v, _ := actor.volumes.getRow(volumeID)
		a, _ := s.FindAttachment(volumeID)
		if a.State != Attached || a.Root || s.IsHung || s.State != Stopped && (s.State != Running || v.Local) {
			return ErrServerState
		}
		actor.setMounted(serverID, volumeID, false)
		actor.beginDetach(a)
		return nil
	})
}

// DeleteVolumeExternally deletes a volume that is attached to no server.
func (c *Cloud) DeleteVolumeExternally(volumeID string) error {
	return c.runExternal(ExternalAction{Kind: ExternalDeleteVolume, Volume: volumeID}, func(actor *Cloud) error { return actor.DeleteVolume(volumeID) })
}

// TagServerExternally sets one tag of a server.
func (c *Cloud) TagServerExternally(serverID, key, value string) error {
	return c.runExternal(ExternalAction{Kind: ExternalTag, Server: serverID}, func(actor *Cloud) error {
		return actor.UpdateServer(serverID, func(s *Server) { s.Tags[key] = value })
	})
}

// CloneServerExternally creates a running server with the original's image, type and tags, berth's included,
// and no data volumes. It returns the clone's ID. With copyName the clone also has the original's
// name, except on a cloud with UniqueServerNames.
func (c *Cloud) CloneServerExternally(serverID string, copyName bool) (cloneID string, err error) {
	err = c.runExternal(ExternalAction{Kind: ExternalClone, Server: serverID}, func(actor *Cloud) error {
		actor.mu.Lock()
		defer actor.mu.Unlock()
		original, err := actor.getServer(serverID)
		if err != nil {
			return err
		}
		if original.State == Deleted {
			return ErrNoServer
		}
		clone := Server{
			Name: fmt.Sprint("clone-", actor.revision), Zone: original.Zone, Image: original.Image, Type: original.Type, State: Running,
			Tags: maps.Clone(original.Tags), UserData: original.UserData, LocalRoot: original.LocalRoot, CloneOf: serverID,
		}
		if copyName && !actor.rules.UniqueServerNames {
			clone.Name = original.Name
		}
		cloneID = actor.createServer(clone, Attached).ID
		return nil
	})
	return cloneID, err
}
