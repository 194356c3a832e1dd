package sim

// ResizeServer changes a server's type. Unless Rules.ConfirmsResizes is set, it takes effect at once.
func (c *Cloud) ResizeServer(id, machineType string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, err := c.getServer(id)
	switch {
	case err != nil:
		return err
	case s.UnconfirmedResizeFrom != "":
		return ErrServerState
	case s.State != Stopped && (s.State != Running || !c.rules.ConfirmsResizes):
		return c.rejectInState(OpResize, s)
	case !c.rules.ConfirmsResizes:
		s.Type = machineType
		c.beginChange(Change{Op: OpResize, Server: id}, Latency{}, func() { c.servers.putRow(id, s, c.newWriteInfo()) })
	case c.triggerFault(OpResize, Revert):
		c.migrateServer(s, s.Type, "")
	default:
		c.migrateServer(s, machineType, s.Type)
	}
	return nil
}

// FinishResize confirms the resize that awaits a confirmation, or else reverts it.
func (c *Cloud) FinishResize(id string, confirms bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, err := c.getServer(id)
	switch {
	case err != nil:
		return err
	case s.UnconfirmedResizeFrom == "" || s.State != Running && s.State != Stopped:
		return ErrServerState
	case confirms:
		s.UnconfirmedResizeFrom = ""
		c.beginChange(Change{Op: OpResize, Server: id}, Latency{}, func() { c.servers.putRow(id, s, c.newWriteInfo()) })
	default:
		c.migrateServer(s, s.UnconfirmedResizeFrom, "")
	}
	return nil
}

// migrateServer shuts a server down, and returns it to its power state with the type.
func (c *Cloud) migrateServer(s Server, machineType, unconfirmedResizeFrom string) {
	c.checkOverlap(OpResize, s, Attaching, Detaching)
	wasRunning := s.State == Running
	c.beginTransition(OpResize, s, Resizing, c.options.Start, func(s Server) {
		s.Type, s.UnconfirmedResizeFrom = machineType, unconfirmedResizeFrom
		c.servers.putRow(s.ID, s, c.newWriteInfo())
		for _, a := range s.Attachments {
			c.setMounted(s.ID, a.Volume, false)
		}
		if wasRunning {
			c.bootServer(s)
		} else {
			c.setState(s.ID, Stopped)
		}
	})
}
