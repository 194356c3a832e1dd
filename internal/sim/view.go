package sim

import (
	"time"
)

// StaleAge is the age of the state that a read returns under a Stale fault.
const StaleAge = time.Second

// View reads the cloud's current state, or the state of a replica that lags. The slices and maps inside a returned
// server, volume or snapshot are shared with the cloud, and must not be modified.
type View struct {
	cloud *Cloud
	// isVisible selects the row versions that the view can return.
	isVisible func(writeInfo) bool
}

// ConsistentView returns a view that is never stale.
func (c *Cloud) ConsistentView() View { return View{cloud: c, isVisible: isAnyVersion} }

// NewReadView returns the view for one API read. It is out of date if SetLag or a Stale fault applies to that read.
func (c *Cloud) NewReadView() View {
	c.mu.Lock()
	defer c.mu.Unlock()
	replica, stale := c.pickReplica(), c.triggerFault(OpRead, Stale)
	if replica != (Lag{}) {
		c.laggedReadCount++
	} else if !stale {
		return c.ConsistentView()
	}
	now := c.options.Now()
	return View{cloud: c, isVisible: func(s writeInfo) bool {
		age := now.Sub(s.time)
		return s.published || age >= replica.getDelay(s) && (!stale || age >= StaleAge)
	}}
}

// GetServer returns one server, even if it is deleted.
func (v View) GetServer(id string) (Server, bool) { return getRow(v, &v.cloud.servers, id) }

// GetExistingServer returns one server, unless it is deleted.
func (v View) GetExistingServer(id string) (Server, bool) {
	if s, ok := v.GetServer(id); ok && s.State != Deleted {
		return s, true
	}
	return Server{}, false
}

// ListServers returns all servers, including the deleted ones, oldest first.
func (v View) ListServers() []Server { return listRows(v, &v.cloud.servers, matchAll) }

// ListExistingServers returns the servers that are not deleted, oldest first.
func (v View) ListExistingServers() []Server { return v.FilterServers(matchAll) }

// FilterServers returns the servers that are not deleted and match, oldest first. It copies only those.
// The function matches runs with the cloud locked, so it must not call the cloud.
func (v View) FilterServers(matches func(Server) bool) []Server {
	return listRows(v, &v.cloud.servers, func(s Server) bool { return s.State != Deleted && matches(s) })
}

// FindServerID returns the ID of the oldest server that FilterServers returns, or an empty string if there is none.
func (v View) FindServerID(matches func(Server) bool) string {
	s, _ := FindFirst(v.FilterServers(matches), matchAll)
	return s.ID
}

// GetVolume returns one volume, unless it is deleted.
func (v View) GetVolume(id string) (Volume, bool) {
	volume, ok := getRow(v, &v.cloud.volumes, id)
	return volume, ok && !volume.Deleted
}

// ListVolumes returns the volumes that are not deleted, oldest first.
func (v View) ListVolumes() []Volume { return v.FilterVolumes(matchAll) }

// FilterVolumes is like FilterServers, for volumes.
func (v View) FilterVolumes(matches func(Volume) bool) []Volume {
	return listRows(v, &v.cloud.volumes, func(volume Volume) bool { return !volume.Deleted && matches(volume) })
}

// GetSnapshot returns one snapshot, unless it is deleted.
func (v View) GetSnapshot(id string) (Snapshot, bool) {
	s, ok := getRow(v, &v.cloud.snapshots, id)
	return s, ok && !s.Deleted
}

// ListSnapshots returns the snapshots that are not deleted, oldest first.
func (v View) ListSnapshots() []Snapshot { return v.FilterSnapshots(matchAll) }

// FilterSnapshots is like FilterServers, for snapshots.
func (v View) FilterSnapshots(matches func(Snapshot) bool) []Snapshot {
	return listRows(v, &v.cloud.snapshots, func(s Snapshot) bool { return !s.Deleted && matches(s) })
}

func matchAll[T any](T) bool { return true }

func getRow[T any](v View, t *table[T], id string) (T, bool) {
	v.cloud.mu.Lock()
	defer v.cloud.mu.Unlock()
	return t.findLatest(id, v.isVisible)
}

func listRows[T any](v View, t *table[T], matches func(T) bool) []T {
	v.cloud.mu.Lock()
	defer v.cloud.mu.Unlock()
	return t.listRows(v.isVisible, matches)
}
