package plan

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/guest"
)

// MoveObservation is what a move reads. The embedded Observation is the source's.
type MoveObservation struct {
	Observation
	// Target has the volumes as they will be once they have left the source.
	Target AttachObservation `json:"target"`
	// Copies are for the volumes that the target gets a copy of, because it is in another zone.
	Copies []CopyObservation `json:"copies,omitempty"`
}

// ListObservations implements Observed.
func (o *MoveObservation) ListObservations() []*Observation {
	return []*Observation{&o.Observation, &o.Target.Observation}
}

// ForMove plans a move. A volume that has left the source already is only attached.
func ForMove(request *api.MoveRequest, o *MoveObservation, origin Origin) (Plan, error) {
	m := &mover{request: request, o: o, keepsSource: true}
	query, err := m.prepareMove(origin)
	if err != nil {
		return Plan{}, err
	} else if query != nil {
		return Plan{GuestQuery: query}, nil
	}
	source, sourceOutage := o.Server.ID, m.detach.outage
	writeRecord, removeRecord := m.newRecordSteps(origin)

	// If a terminated move left a record, a rollback returns only to that move's last state, so it keeps the record.
	m.addStep(writeRecord, includeIf(!m.hadRecord, removeRecord))
	m.addEarlyCopySteps(m.copies)
	// A target that cannot start must not keep a rollback from returning the volumes to the source.
	m.attach.outage.restartsLast = true
	m.addCompensation(m.attach.outage.newRestartStep(RestartServer{}))
	m.addRelease(source, m.detach.attachments, m.detach.release)
	m.beginOutage(sourceOutage)
	m.addDetach(o.Observation, newDetachAction(m.detach.attachments, m.detach.release))
	// The source boots while the volumes are attached to the target, so that a failure of one server does not prolong the
	// other's outage. A rollback stops the source again, because without a channel it mounts its volumes only when it boots.
	if sourceOutage.restarts {
		m.addStep(newStep(source, "tell "+source+" to start", BeginRestart{}), newStopStep(source, StopServer{Temporary: true}))
	}
	m.addLateCopySteps(m.copies)
	m.addAttachOfCopies(m.copies, m.attach)
	// If a detach fails, the target must give back what it has got so far. That needs a guest which has responded, or a server that is stopped.
	if m.attach.mount != nil || o.Target.Server.State == cloud.Stopped {
		m.overlapAttaches()
	}
	m.markCommitPoint()
	m.addRetirement(m.copies)
	m.redirectToCopies(m.copies, func() { m.addSaveMounts(o.Target.Server.ID, m.attach.saved, nil) })
	m.addForgetMounts(o.Observation)
	m.addStep(removeRecord)
	m.addStep(includeIf(m.attach.mount == nil, m.attach.outage.newRestartStep(RestartServer{ReleasesVolumeLocks: true})))
	m.addStep(includeIf(sourceOutage.restarts, newStep(source, "wait until "+source+" runs", RestartServer{ReleasesVolumeLocks: true})))
	m.addCleanup(m.copies)

	m.plan.SharesStop, m.plan.Destination = false, o.Target.Server.ID
	m.plan.Baselines = []Baseline{newBaseline(o.Observation), newBaseline(o.Target.Observation)}
	m.plan.Result.Server, m.plan.Result.PreviousServer = o.Target.Server.ID, source
	m.reportVolumes(m.attach.listAttachments(), m.resultMounts)
	m.reportCopies(m.copies)
	return m.buildPlan(o.Observation)
}

type mover struct {
	builder
	request *api.MoveRequest
	o       *MoveObservation
	detach  detachPhase
	attach  *attachPhase
	copies  copyPhase
	// record holds the volumes' modes and mounts, which a later request could not read once they are detached.
	record Record
	// hadRecord means that an earlier move of these volumes was terminated.
	hadRecord bool
	// requestedMounts are the volumes that have a mount in this request, or in that of the earlier move.
	requestedMounts []guest.NewMount
	// resultMounts are what the target will have mounted.
	resultMounts []guest.NewMount
}

func (m *mover) prepareMove(origin Origin) (query *GuestQuery, err error) {
	if err := checkVolumeChange(m.o.Observation); err != nil {
		return nil, err
	}
	if m.copies, err = m.prepareCopies(m.o.Observation, m.o.Copies, m.o.Target.Server, origin); err != nil {
		return nil, err
	}
	if m.attach, err = m.prepareAttach(NewTargetRequest(m.request, m.o), &m.o.Target); err != nil {
		return nil, err
	}
	if m.detach, err = m.prepareDetach(m.request, m.o.Observation, false, ""); err != nil || m.detach.query != nil {
		return m.detach.query, err
	}
	if m.record, m.hadRecord = readRecordAt(getMoveKey(m.o.Observation), m.o.Server); !m.hadRecord {
		m.record = Record{Token: getMoveKey(m.o.Observation)}.AddVolumes(cloud.Server{Attachments: m.detach.attachments})
	}
	m.record = m.copies.addTokens(m.record)
	// The earlier move may have released the volumes, and then only its record knows their mounts.
	// A definition that it has left behind is inactive, and must not replace the record.
	if release := m.detach.release; release != nil && (!m.hadRecord || len(release.Layout.ListActiveUses()) > 0) {
		m.record.Guest = &release.Layout
	}
	return m.prepareMounts()
}

func (m *mover) hasMounts() bool {
	return m.record.Guest != nil && len(m.record.Guest.ListUses()) > 0
}

func (m *mover) newRecordSteps(origin Origin) (write, remove Step) {
	source, key := m.o.Server, getMoveKey(m.o.Observation)
	action := m.record.addOrigin(origin, m.buildRecordedRequest()).newWriteRecord(source.ID, key, newPrecondition(source, m.detach.attachments))
	if m.hadRecord {
		action.Precondition.EarlierRecord = key
	}
	title := "record the mounts of " + source.ID + " in its tags"
	if !m.hadRecord && !m.hasMounts() && len(m.copies.copies) == 0 && !slices.ContainsFunc(m.record.Volumes, func(v RecordedVolume) bool { return v.ReadOnly }) {
		if len(m.detach.attachments) == 0 {
			return Step{}, Step{}
		}
		// There is no mount or mode to record, so the record only protects against a run from a restored backup of Temporal's database.
		title, action.IsOptional = "record the move in the tags of "+source.ID, true
	}
	return newStep(source.ID, title, action), newRemoveRecordStep(source.ID, ListRecordKeys(key, action.Tags, source.Tags))
}

const movePrefix = cloud.TagPrefix + "move-"

// getMoveKey returns the tag key of a move's record. It depends only on the set of volumes, so a repeated request finds it.
func getMoveKey(o Observation) string { return getVolumeSetKey(movePrefix, o.VolumeIDs()) }

func getVolumeSetKey(prefix string, volumeIDs []string) string {
	return prefix + computeShortHash(slices.Sorted(slices.Values(volumeIDs))...)
}

// computeShortHash returns eight hexadecimal digits, which are a valid part of any tag's key or value.
func computeShortHash(words ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(words, " ")))
	return fmt.Sprintf("%x", sum[:4])
}

// PredictDetachedVolumes returns the observed volumes as they will be when they have left the server.
func PredictDetachedVolumes(o Observation) []cloud.Volume {
	return cloud.MapSlice(o.Volumes, func(v cloud.Volume) cloud.Volume {
		v.Attachments = cloud.FilterSlice(v.Attachments, func(a cloud.Attachment) bool { return a.Server != o.Server.ID })
		return v
	})
}

// NewTargetRequest returns the second half of a move, as an attach. Each volume keeps its mode.
func NewTargetRequest(request *api.MoveRequest, o *MoveObservation) *api.AttachRequest {
	attach := &api.AttachRequest{AllowStop: request.GetAllowStop(), DiscardLocalDisks: request.GetDiscardLocalDisks(), WithoutGuest: request.GetWithoutGuest()}
	earlier, _ := readRecordAt(getMoveKey(o.Observation), o.Server)
	for _, v := range o.Volumes {
		readOnly := slices.ContainsFunc(earlier.Volumes, func(r RecordedVolume) bool { return r.ID == v.ID && r.ReadOnly })
		if a := GetAttachment(o.Server, v); a.State != "" {
			readOnly = a.ReadOnly
		} else if a := GetAttachment(o.Target.Server, v); a.State != "" {
			readOnly = a.ReadOnly
		}
		attach.Volumes = append(attach.Volumes, &api.AttachVolume{Id: v.ID, ReadOnly: readOnly})
	}
	return attach
}
