package openstacksim

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/sim"
)

// instance is a server of the model with its Nova settings, status and task_state.
type instance struct {
	sim.Server
	settings     *ServerSettings
	status, task string
}

var novaStates = map[sim.ServerState]struct{ status, task string }{
	sim.Launching: {"BUILD", "spawning"},
	sim.Starting:  {"SHUTOFF", "powering-on"},
	sim.Running:   {"ACTIVE", ""},
	sim.Stopping:  {"ACTIVE", "powering-off"},
	sim.Reimaging: {"REBUILD", "rebuilding"},
	sim.Resizing:  {"RESIZE", "resize_migrating"},
	sim.Stopped:   {"SHUTOFF", ""},
	sim.Suspended: {"SUSPENDED", ""},
	sim.Deleting:  {"ACTIVE", "deleting"},
	sim.Failed:    {"ERROR", ""},
}

func (a *API) buildInstance(view sim.View, s sim.Server) instance {
	settings, state := a.getSettings(s.ID), novaStates[s.State]
	i := instance{Server: s, settings: settings, status: cmp.Or(settings.Status, state.status), task: cmp.Or(state.task, settings.Task)}
	if s.State == sim.Stopping && settings.stopsFromError {
		i.status = "ERROR"
	}
	if s.UnconfirmedResizeFrom != "" && s.State == sim.Resizing {
		i.status, i.task = "REVERT_RESIZE", "resize_reverting"
	} else if s.UnconfirmedResizeFrom != "" {
		i.status = "VERIFY_RESIZE"
	}
	if s.LocalRoot && len(view.FilterSnapshots(func(snapshot sim.Snapshot) bool {
		return snapshot.Server == s.ID && snapshot.Volume == "" && snapshot.State == sim.SnapshotPending
	})) > 0 {
		i.task = cmp.Or(i.task, "image_uploading")
	}
	if i.isUnscheduled() {
		// No compute host has created the server's boot volume or assigned its device names.
		i.Attachments = slices.DeleteFunc(slices.Clone(s.Attachments), func(at sim.Attachment) bool { return at.Root })
		for n := range i.Attachments {
			i.Attachments[n].Device = ""
		}
	}
	return i
}

func (i instance) isUnscheduled() bool {
	return i.State == sim.Failed && i.Launched && !i.IsHung && i.settings.rebuilt == rebuildRecord{}
}

// checkState returns an error if the server is locked, or if its settings override the status or task_state. Other
// states are left for the model to reject, so that the model can record a sim.Collision.
func (i instance) checkState(action string) error {
	state := novaStates[i.State]
	switch {
	case i.Protected:
		return i.newLockedError()
	case i.task != state.task, i.status != state.status:
		return i.newStateError(action)
	}
	return nil
}

func (i instance) newLockedError() error {
	return newError(http.StatusConflict, "Instance %s is locked", i.ID)
}

func (i instance) newStateError(action string) error {
	vmState := strings.NewReplacer("build", "building", "shutoff", "stopped", "verify_resize", "resized").Replace(strings.ToLower(i.status))
	state := "vm_state " + vmState
	if i.task != "" && i.State != sim.Launching {
		state = "task_state " + i.task
	}
	return newError(http.StatusConflict, "Cannot '%s' instance %s while it is in %s", action, i.ID, state)
}

type serverJSON struct {
	ID          string            `json:"id"`
	Name        string            `json:"name"`
	Description nullableString    `json:"description"`
	UserID      string            `json:"user_id"`
	Zone        string            `json:"OS-EXT-AZ:availability_zone"`
	Status      string            `json:"status"`
	Task        nullableString    `json:"OS-EXT-STS:task_state"`
	Power       int               `json:"OS-EXT-STS:power_state"`
	LaunchedAt  nullableString    `json:"OS-SRV-USG:launched_at"`
	Created     time.Time         `json:"created,omitzero"`
	DiskConfig  string            `json:"OS-DCF:diskConfig"`
	Locked      bool              `json:"locked"`
	Image       json.RawMessage   `json:"image"`
	Flavor      flavorJSON        `json:"flavor"`
	KeyName     nullableString    `json:"key_name"`
	Metadata    map[string]string `json:"metadata"`
	Tags        []string          `json:"tags"`
	ConfigDrive string            `json:"config_drive"`
	Groups      []string          `json:"server_groups,omitempty"`
	Addresses   json.RawMessage   `json:"addresses"`
	Fault       faultJSON         `json:"fault,omitzero"`
	Volumes     []attachedJSON    `json:"os-extended-volumes:volumes_attached"`
	RootDevice  string            `json:"OS-EXT-SRV-ATTR:root_device_name,omitempty"`
	UserData    *nullableString   `json:"OS-EXT-SRV-ATTR:user_data,omitempty"`
}

type flavorJSON struct {
	ID          string `json:"id,omitempty"`
	Name        string `json:"original_name,omitempty"`
	VCPUs       int    `json:"vcpus,omitempty"`
	RAMMB       int    `json:"ram,omitempty"`
	DiskGB      int    `json:"disk"`
	EphemeralGB int    `json:"ephemeral"`
}

type faultJSON struct {
	Message string `json:"message"`
}

type attachedJSON struct {
	ID               string `json:"id"`
	DeleteWithServer bool   `json:"delete_on_termination"`
}

func (a *API) renderServer(r request, i instance) serverJSON {
	const powerNone, powerRunning, powerOff, embeddedFlavorVersion = 0, 1, 4, 47
	f := a.getFlavor(i.Server)
	s := serverJSON{
		ID: i.ID, Name: i.Name, Description: nullableString(i.settings.Description), Zone: i.Zone,
		Status: i.status, Task: nullableString(i.task), Power: powerRunning, LaunchedAt: nullableString(i.getLaunchTime().UTC().Format("2006-01-02T15:04:05") + ".000000"),
		Locked: i.Protected, Image: json.RawMessage(`""`), Flavor: flavorJSON{ID: f.ID}, KeyName: nullableString(i.settings.KeyName),
		Metadata: map[string]string{}, Tags: append([]string{}, i.settings.Tags...),
		Addresses: a.renderAddresses(i.settings.Ports), Volumes: []attachedJSON{},
		Created: i.settings.Created, DiskConfig: "MANUAL",
	}
	if s.UserID = cmp.Or(i.settings.Creator, userID); i.CloneOf != "" {
		// Another user has created the clone, and has copied the description too.
		s.UserID, s.Description = "colleague", nullableString(cmp.Or(a.servers[i.CloneOf], &ServerSettings{}).Description)
	}
	maps.Copy(s.Metadata, i.Tags)
	if r.getMinorVersion() >= embeddedFlavorVersion {
		s.Flavor = flavorJSON{Name: f.Name, VCPUs: f.VCPUs, RAMMB: f.RAMMB, DiskGB: f.DiskGB, EphemeralGB: f.EphemeralGB}
	}
	if i.LocalRoot || i.settings.ShowsImage {
		s.Image = fmt.Appendf(nil, `{"id":%q}`, i.getReportedImage())
	}
	if i.settings.AutoDiskConfig {
		s.DiskConfig = "AUTO"
	}
	if i.settings.ConfigDrive {
		s.ConfigDrive = "True"
	}
	if i.settings.Group != "" {
		s.Groups = []string{i.settings.Group}
	}
	switch {
	case i.isUnscheduled():
		s.Power, s.LaunchedAt, s.Fault.Message = powerNone, "", noValidHostFault
	case i.State == sim.Failed && i.settings.rebuilt.failure == NoValidHost:
		s.Fault.Message = noValidHostFault
	case i.State == sim.Launching:
		s.Power, s.LaunchedAt = powerNone, ""
	case i.status == "SHUTOFF" && !i.settings.StillPowered, i.status == "VERIFY_RESIZE" && i.State == sim.Stopped:
		s.Power = powerOff
	}
	for _, at := range i.Attachments {
		s.Volumes = append(s.Volumes, attachedJSON{at.Volume, at.DeleteWithServer})
	}
	if a.deployment.ShowsAdminFields {
		s.RootDevice = a.Cloud.Rules().RootDevice
		s.UserData = new(nullableString(base64.StdEncoding.EncodeToString([]byte(i.UserData))))
	}
	return s
}

// renderAddresses builds the JSON object as text, because the order of its keys is the order of the server's
// interfaces.
func (a *API) renderAddresses(ports []Port) json.RawMessage {
	var order []string
	addresses := map[string][]string{}
	floatingIPs := a.Cloud.ListAddresses()
	for _, port := range ports {
		add := func(ip, kind string) {
			if !slices.Contains(order, port.Network) {
				order = append(order, port.Network)
			}
			version := 4
			if strings.Contains(ip, ":") {
				version = 6
			}
			addresses[port.Network] = append(addresses[port.Network],
				fmt.Sprintf(`{"version":%d,"addr":%q,"OS-EXT-IPS:type":%q,"OS-EXT-IPS-MAC:mac_addr":%q}`, version, ip, kind, port.MAC))
		}
		for _, address := range port.Addresses {
			add(address.String(), "fixed")
		}
		for _, floating := range floatingIPs {
			if floating.Interface == port.ID {
				add(floating.IP, "floating")
			}
		}
	}
	var members [][]byte
	for _, id := range order {
		network, _ := a.findNetwork(id)
		members = append(members, fmt.Appendf(nil, "%q:[%s]", network.Name, strings.Join(addresses[id], ",")))
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(",")))
}
