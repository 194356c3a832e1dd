package guest

import (
	"cmp"
	"strconv"
	"time"
)

// Action is what a request has a guest do.
type Action string

// The actions. Each is idempotent, also when several requests run concurrently.
const (
	// Inspect returns the Layout, and refuses what a Release or a Mount of Mounts could not do.
	Inspect Action = "inspect"
	// Release frees the disks and proves it. If it cannot, it undoes its work and reports the SideEffects.
	Release Action = "release"
	// Check proves that the disks are still free.
	Check Action = "check"
	// Prepare does the part of a Mount on a new server that needs no disk: it waits for the first boot to end, and stops the services.
	Prepare Action = "prepare"
	// Mount sets up the Layout and the Mounts, and starts the services.
	Mount Action = "mount"
	// Expand waits until each disk of Expansions has its size, expands every layer up to the filesystem, and verifies the filesystem's size.
	Expand Action = "expand"
	// Freeze arms a timer that thaws, and then freezes the writable filesystems on the disks. If it cannot freeze them all, it thaws them.
	Freeze Action = "freeze"
	// Thaw ends the Freeze that has the same FreezeID, and reports whether that has lasted until now. It succeeds if there was none.
	Thaw Action = "thaw"
)

// DefaultStopTimeout is how long services may take to stop, unless a request says otherwise.
const DefaultStopTimeout = 5 * time.Minute

// Request is one action in a guest. The activity sets the fields that JSON omits.
type Request struct {
	Action Action `json:"-"`
	// Timestamp orders changes: a guest rejects one that arrives after a later one for the same volume.
	Timestamp time.Time `json:"-"`
	// WaitTimeout is how long to wait for a disk to appear, or for another run of the script to end.
	WaitTimeout time.Duration `json:"-"`
	Disks       []Disk        `json:"-"`
	// OperationID lets the release that undoes a mount find the files that the mount has changed.
	OperationID string `json:"-"`

	// Layout is from an inspection. Its signatures find a disk that has no serial.
	Layout Layout `json:"layout,omitzero"`
	// Facts are from an inspection of the same guest. They only save a round trip, since the script verifies them.
	Facts string `json:"facts,omitempty"`
	// EndedMounts are the targets in Layout that the services removed as they stopped. A Mount leaves them out.
	EndedMounts []string `json:"ended_mounts,omitempty"`
	// Mounts are for volumes that Layout does not cover.
	Mounts      []NewMount    `json:"mounts,omitempty"`
	Services    []string      `json:"services,omitempty"`
	StopTimeout time.Duration `json:"stop_timeout,omitempty"`
	// Shared are the volumes that another server can write to, or that this one
	// can while another has them. Only a cluster filesystem is mounted from them.
	Shared []string `json:"shared,omitempty"`
	// KeyFiles must exist, for an Inspect.
	KeyFiles []string `json:"key_files,omitempty"`
	// OnlyDescribes, for an Inspect: no Release follows, so what would only obstruct one is no reason to refuse.
	OnlyDescribes bool `json:"only_describes,omitempty"`
	// Displace, for a Mount: the guest has booted without its mounts, so files
	// at a mount point are from a service that started too early, and are moved aside.
	Displace bool `json:"displace,omitempty"`
	// Rollback means that the request undoes the opposite action on this guest, and restores the files that it changed.
	Rollback bool `json:"rollback,omitempty"`
	// Revert, for a Release, is a Rollback that also returns the services to the state that Layout shows.
	Revert bool `json:"revert,omitempty"`
	// IsResumed means that an earlier operation, or format 1, may have mounted the volumes, so this operation's journal may lack
	// those changes. Only then does a Revert that finds no journal remove the definitions that are in use.
	IsResumed bool `json:"resumed,omitempty"`
	// IsRestored, for a Mount, means that the disks hold an earlier state of the volumes that Layout describes, so their UUIDs may differ from it.
	IsRestored bool `json:"restored,omitempty"`

	// Expansions are for an Expand. An Inspect that has them refuses only what an Expand could not do.
	Expansions []Expansion `json:"expansions,omitempty"`

	// PrecedesFreeze makes an Inspect refuse only what a Freeze could not do.
	PrecedesFreeze bool `json:"precedes_freeze,omitempty"`
	// FreezeID identifies one Freeze, for its Thaw. It has only lower-case letters, digits and hyphens.
	FreezeID string `json:"freeze_id,omitempty"`
	// FreezeTimeout is how long after a Freeze the guest thaws by itself.
	FreezeTimeout time.Duration `json:"freeze_timeout,omitempty"`
}

// Disk is a volume, as a guest can recognise it.
type Disk struct {
	Volume string
	// Serials are the forms that its serial number may take on this server.
	Serials []string
}

// NewMount requests that a volume be mounted at a path.
type NewMount struct {
	Volume   string `json:"volume"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// FormatIfBlank is the filesystem that the volume must have, and that a blank one is formatted with.
	FormatIfBlank string `json:"format_if_blank,omitempty"`
	// FormatRejection is why the cloud's description of the volume forbids formatting it, if it does.
	FormatRejection string `json:"format_rejection,omitempty"`
	// NeverAttached means that the cloud proved, before this operation's attach, that no server had ever had the volume.
	// FormatIfBlank then does not require zeros, since a new encrypted volume may read as pseudorandom data.
	NeverAttached bool `json:"never_attached,omitempty"`
}

func (r Request) getStopTimeout() time.Duration { return cmp.Or(r.StopTimeout, DefaultStopTimeout) }

// getRunTimeout is meant to end only a run that hangs: flushing a large cache, or replaying a journal, takes minutes.
func (r Request) getRunTimeout() time.Duration {
	if r.Action == Inspect || r.Action == Check {
		return 2*r.WaitTimeout + 2*time.Minute
	}
	return 2*r.WaitTimeout + r.getStopTimeout() + 20*time.Minute
}

func formatSeconds(d time.Duration) string {
	return strconv.FormatInt(int64((d+time.Second-1)/time.Second), 10)
}
