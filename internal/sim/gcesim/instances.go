package gcesim

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

const (
	userDataKey  = "user-data"
	instancePath = "/zones/{zone}/instances/{instance}"
)

// Statuses has GCE's instance status for each state of the model.
var Statuses = map[sim.ServerState]string{
	sim.Launching: "STAGING", sim.Starting: "PROVISIONING", sim.Running: "RUNNING", sim.Stopping: "STOPPING",
	sim.Stopped: "TERMINATED", sim.Suspended: "SUSPENDED", sim.Deleting: "STOPPING", sim.Failed: "REPAIRING",
}

func (a *API) routeInstances() {
	a.registerRoute("GET", "/zones/{zone}/instances", sim.OpRead, func(r *router.Request) (*router.Response, error) {
		found, next := a.listInstances(r)
		return router.NewOKResponse(&compute.InstanceList{Kind: "compute#instanceList", Items: found, NextPageToken: next}), nil
	})
	a.registerRoute("GET", "/aggregated/instances", sim.OpRead, func(r *router.Request) (*router.Response, error) {
		found, next := a.listInstances(r)
		scopes := map[string]compute.InstancesScopedList{}
		for _, i := range found {
			scope := "zones/" + path.Base(i.Zone)
			scopes[scope] = compute.InstancesScopedList{Instances: append(scopes[scope].Instances, i)}
		}
		return router.NewOKResponse(&compute.InstanceAggregatedList{Kind: "compute#instanceAggregatedList", Items: scopes, NextPageToken: next}), nil
	})
	a.registerRoute("POST", "/zones/{zone}/instances", sim.OpLaunch, a.insertInstance)
	a.routeInstance("GET", "", sim.OpRead, func(_ *router.Request, s sim.Server) (*router.Response, error) {
		return router.NewOKResponse(a.renderInstance(s)), nil
	})
	a.routeInstance("DELETE", "", sim.OpDelete, func(r *router.Request, s sim.Server) (*router.Response, error) {
		return a.beginOperation(r, "delete", s.ID, a.Cloud.DeleteServer(s.ID), a.trackServerState(s.ID, sim.Deleting, sim.Deleted))
	})
	a.routeInstance("POST", "/start", sim.OpStart, func(r *router.Request, s sim.Server) (*router.Response, error) {
		return a.beginOperation(r, "start", s.ID, a.Cloud.StartServer(s.ID), a.trackServerState(s.ID, sim.Starting, sim.Running))
	})
	a.routeInstance("POST", "/setMachineType", sim.OpResize, func(r *router.Request, s sim.Server) (*router.Response, error) {
		machineType := path.Base(router.DecodeJSON[compute.InstancesSetMachineTypeRequest](r).MachineType)
		if _, exists := machineTypes[machineType]; !exists || s.LocalDisks {
			return nil, newError(http.StatusBadRequest, "invalid", "The instance cannot have the machine type %s.", machineType)
		}
		for _, at := range s.Attachments {
			if err := a.checkDiskType(machineType, &compute.AttachedDisk{Source: buildDiskLink(at.Volume)}); err != nil {
				return nil, err
			}
		}
		return a.beginOperation(r, "setMachineType", s.ID, a.Cloud.ResizeServer(s.ID, machineType), reportDone)
	})
	a.routeInstance("POST", "/stop", sim.OpStop, func(r *router.Request, s sim.Server) (*router.Response, error) {
		if s.LocalDisks && r.FormValue("discardLocalSsd") == "" {
			return nil, newError(http.StatusBadRequest, "badRequest", "VM has a Local SSD attached but an undefined value for `discard-local-ssd`.")
		}
		stop := a.Cloud.StopServer
		if r.FormValue("noGracefulShutdown") == "true" {
			stop = a.Cloud.ForceStopServer
		}
		return a.beginOperation(r, "stop", s.ID, stop(s.ID), a.trackServerState(s.ID, sim.Stopping, sim.Stopped))
	})
}

// routeInstance registers a handler for the instance that the path identifies by name or numeric ID.
func (a *API) routeInstance(method, suffix string, op sim.Op, handle func(*router.Request, sim.Server) (*router.Response, error)) {
	a.registerRoute(method, instancePath+suffix, op, func(r *router.Request) (*router.Response, error) {
		zone, reference := r.PathValue("zone"), r.PathValue("instance")
		if servers := r.GetView().FilterServers(func(s sim.Server) bool {
			return s.Zone == zone && (s.Name == reference || path.Base(s.ID) == reference)
		}); len(servers) > 0 {
			return handle(r, servers[0])
		}
		return nil, newNotFoundError(r)
	})
}

func (a *API) isNameInUse(zone, name string) bool {
	return a.Cloud.ConsistentView().FindServerID(func(s sim.Server) bool { return s.Zone == zone && s.Name == name }) != ""
}

func (a *API) listInstances(r *router.Request) (found []*compute.Instance, next string) {
	zone := r.PathValue("zone")
	servers := r.GetView().FilterServers(func(s sim.Server) bool { return zone == "" || s.Zone == zone })
	servers, next = selectPage(r, servers, func(s sim.Server, field string) string {
		if label, ok := strings.CutPrefix(field, "labels."); ok {
			// A clone has the labels of its original.
			return a.getSettings(cmp.Or(s.CloneOf, s.ID)).Labels[label]
		}
		switch field {
		case "id":
			return path.Base(s.ID)
		case "name":
			return s.Name
		}
		return ""
	})
	for _, s := range servers {
		found = append(found, a.renderInstance(s))
	}
	return found, next
}

func buildInstanceLink(s sim.Server) string {
	return linkPrefix + "/zones/" + s.Zone + "/instances/" + s.Name
}

func (a *API) renderInstance(s sim.Server) *compute.Instance {
	i := *a.getSettings(s.ID)
	i.Kind, i.Id, i.Name, i.SelfLink, i.Zone = "compute#instance", parseNumericID(s.ID), s.Name, buildInstanceLink(s), linkPrefix+"/zones/"+s.Zone
	i.MachineType, i.Status, i.DeletionProtection = i.Zone+"/machineTypes/"+s.Type, Statuses[s.State], s.Protected
	i.Metadata, i.Disks, i.NetworkInterfaces = renderMetadata(s), nil, a.renderInterfaces(s)
	for _, at := range s.Attachments {
		if !isAttachmentVisible(s, at) {
			continue
		}
		disk := &compute.AttachedDisk{Type: "PERSISTENT", Source: buildDiskLink(at.Volume), DeviceName: at.Device, Boot: at.Root, AutoDelete: at.DeleteWithServer, Mode: "READ_WRITE"}
		if at.ReadOnly {
			disk.Mode = "READ_ONLY"
		}
		i.Disks = append(i.Disks, disk)
	}
	if s.LocalDisks {
		i.Disks = append(i.Disks, &compute.AttachedDisk{Type: "SCRATCH", DeviceName: "local-ssd-0", Interface: "NVME", AutoDelete: true})
	}
	return &i
}

// isAttachmentVisible reports whether reads show the attachment. GCE lists it on neither the instance nor the disk
// until the attach operation is done.
func isAttachmentVisible(s sim.Server, at sim.Attachment) bool {
	return at.State != sim.Attaching || s.State == sim.Launching
}

func renderMetadata(s sim.Server) *compute.Metadata {
	values := map[string]string{}
	maps.Copy(values, s.Tags)
	if s.UserData != "" {
		values[userDataKey] = s.UserData
	}
	metadata := &compute.Metadata{Fingerprint: fmt.Sprint(crc32.ChecksumIEEE(fmt.Append(nil, values)))}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		metadata.Items = append(metadata.Items, &compute.MetadataItems{Key: key, Value: new(values[key])})
	}
	return metadata
}

func applyMetadata(s *sim.Server, metadata *compute.Metadata) {
	s.Tags = map[string]string{}
	for _, item := range metadata.Items {
		s.Tags[item.Key] = *item.Value
	}
	s.UserData = s.Tags[userDataKey]
	delete(s.Tags, userDataKey)
}

func (a *API) insertInstance(r *router.Request) (*router.Response, error) {
	requested := router.DecodeJSON[compute.Instance](r)
	s := sim.Server{Name: requested.Name, Zone: r.PathValue("zone"), Type: path.Base(requested.MachineType), Protected: requested.DeletionProtection}
	if requested.Metadata != nil {
		applyMetadata(&s, requested.Metadata)
	}
	for _, disk := range requested.Disks {
		if err := a.checkDiskType(s.Type, disk); err != nil {
			return nil, err
		}
		switch {
		case disk.Type == "SCRATCH":
			s.LocalDisks = true
		case disk.InitializeParams != nil && disk.InitializeParams.SourceImage != "" && len(disk.InitializeParams.ReplicaZones) > 0:
			return nil, newError(http.StatusBadRequest, "invalid", "Creating a regional disk from a source image is not supported yet.")
		case disk.Boot && disk.InitializeParams != nil:
			s.Image, s.RootName = path.Base(disk.InitializeParams.SourceImage), disk.InitializeParams.DiskName
		default:
			s.Attachments = append(s.Attachments, parseAttachment(s, disk))
		}
	}
	if err := cmp.Or(a.requirePermissions(listNewInstancePermissions(&requested)...), a.checkNewInstance(&requested, s.Image)); err != nil {
		return nil, err
	}
	switch {
	case s.Image == "" || s.Name == "" || requested.Id != 0:
		return nil, newError(http.StatusBadRequest, "invalid", "The instance needs a name and a boot disk, and takes no id.")
	case a.isNameInUse(s.Zone, s.Name):
		return nil, newAlreadyExistsError(s.Name)
	case a.RejectContainers.Load() && s.Tags[declarationKey] != "":
		return nil, newError(http.StatusBadRequest, "invalid", "The container startup agent is discontinued: a VM cannot be created with %s.", declarationKey)
	}
	s, err := a.Cloud.LaunchServer(s)
	if err == nil {
		a.storeSettings(s.ID, &requested)
		a.storeDiskSettings(s.RootAttachment().Volume, toNewDisk(requested.Disks[0]))
	}
	return a.beginOperation(r, "insert", s.ID, err, a.trackServerState(s.ID, sim.Launching, sim.Running))
}

// toNewDisk returns the disk that an instance's insert creates. It is empty for a disk that exists already.
func toNewDisk(disk *compute.AttachedDisk) *compute.Disk {
	p := cmp.Or(disk.InitializeParams, &compute.AttachedDiskInitializeParams{})
	return &compute.Disk{
		Type: p.DiskType, SizeGb: p.DiskSizeGb, SourceImage: p.SourceImage, Description: p.Description, Labels: p.Labels, ResourcePolicies: p.ResourcePolicies,
		ProvisionedIops: p.ProvisionedIops, ProvisionedThroughput: p.ProvisionedThroughput, StoragePool: p.StoragePool,
		EnableConfidentialCompute: p.EnableConfidentialCompute, DiskEncryptionKey: disk.DiskEncryptionKey,
	}
}

// EnforceConstraint makes each later insert of an instance violate this constraint of an organization policy.
func (a *API) EnforceConstraint(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.violatedConstraint = name
}

func (a *API) checkNewInstance(i *compute.Instance, image string) error {
	switch {
	case a.violatedConstraint != "":
		return newError(http.StatusPreconditionFailed, "conditionNotMet", "Constraint constraints/%s violated for project projects/%s.", a.violatedConstraint, Project)
	case image == BIOSImage && i.ShieldedInstanceConfig != nil:
		return newError(http.StatusBadRequest, "invalid", "Shielded VM Config can only be set when using a UEFI-compatible disk.")
	}
	for _, nic := range i.NetworkInterfaces {
		if err := a.checkAliasRanges("", nic.AliasIpRanges); err != nil {
			return err
		}
	}
	return nil
}
