package sim

import (
	"cmp"
)

// RootAttachment returns the attachment of the server's root volume, or the zero value if it has none.
func (s Server) RootAttachment() Attachment {
	root, _ := FindFirst(s.Attachments, func(a Attachment) bool { return a.Root })
	return root
}

// syncImage sets the server's Image to that of its root volume.
func (c *Cloud) syncImage(serverID string) {
	s, _ := c.servers.getRow(serverID)
	if v, ok := c.volumes.getRow(s.RootAttachment().Volume); ok && v.Image != "" {
		s.Image = v.Image
		c.servers.putRow(s.ID, s, c.newWriteInfo())
	}
}

// CreateRootVolume creates a volume from v.Image, without latency. Deleting that volume records no violation.
func (c *Cloud) CreateRootVolume(v Volume) Volume {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.createVolume(v)
}

// ReimageRequest holds the parameters of ReimageServer.
type ReimageRequest struct {
	Server string
	// Either Image is the image for a new root disk, or Volume is an existing volume to use as the root disk.
	Image, Volume string
	DeleteOld     bool
}

// ReimageServer starts to replace a server's root disk, which reboots a running server.
func (c *Cloud) ReimageServer(r ReimageRequest) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, err := c.getServer(r.Server)
	if err != nil {
		return err
	}
	if s.State != Running && (!c.rules.ReimageOverwrites || s.State != Stopped && s.State != Failed) {
		return c.rejectInState(OpReimage, s)
	}
	if v, err := c.getVolume(r.Volume); r.Volume != "" && (err != nil || len(v.Attachments) > 0) {
		return cmp.Or(err, ErrVolumeInUse)
	}
	if c.rules.ReimageOverwrites {
		c.checkPendingSnapshots(s.ID)
		c.eraseLocalDisks(s)
	}
	before, fail := s.State, c.triggerFault(OpReimage, Revert)
	c.beginTransition(OpReimage, s, Reimaging, c.options.Launch, func(s Server) {
		for _, a := range s.Attachments {
			c.setMounted(s.ID, a.Volume, false)
		}
		if !fail {
			c.replaceRoot(s, r)
		}
		switch {
		case fail && c.rules.ReimageOverwrites:
			c.setState(s.ID, Failed)
		case before == Stopped:
			c.setState(s.ID, Stopped)
		default:
			c.bootServer(s)
		}
	})
	return nil
}

func (c *Cloud) replaceRoot(s Server, r ReimageRequest) {
	root := s.RootAttachment()
	old, _ := c.volumes.getRow(root.Volume)
	switch {
	case s.LocalRoot:
		s, _ = c.servers.getRow(s.ID)
		s.Image = r.Image
		c.servers.putRow(s.ID, s, c.newWriteInfo())
	case c.rules.ReimageOverwrites:
		old.Image = r.Image
		c.volumes.putRow(old.ID, old, c.newWriteInfo())
	default:
		c.removeAttachment(root)
		old.Attachments, old.Deleted = nil, r.DeleteOld
		c.volumes.putRow(old.ID, old, c.newWriteInfo())
		if root.Volume = r.Volume; r.Volume == "" {
			root.Volume = c.createVolume(Volume{Zone: s.Zone, Image: r.Image}).ID
		}
		c.putAttachment(root)
	}
	c.syncImage(s.ID)
}
