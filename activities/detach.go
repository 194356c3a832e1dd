package activities

import (
	"context"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/plan"
)

// DetachInput asks for the end of an attachment.
type DetachInput struct {
	AttachmentScope
	Condition plan.DetachCondition `json:"condition"`
	Force     bool                 `json:"force,omitempty"`
	// ReleasedAt is when the guest last proved that the volume was free, by Temporal's clock.
	ReleasedAt time.Time `json:"released_at,omitzero"`
	// Signatures identify the volume to the guest if its disk has no serial number.
	Signatures []string `json:"signatures,omitempty"`
}

// maxProofAge is how long after a release the first attempt at a detach needs no second call to the guest.
const maxProofAge = 2 * time.Second

// DetachVolume asks for a detach. Every attempt checks the release afresh, since anyone may have started the server.
func (a *Activities) DetachVolume(ctx context.Context, in DetachInput) (AttachmentResult, error) {
	start := time.Now()
	driver, err := getDriver[cloud.Driver](ctx, a, in.Scope)
	if err != nil {
		return AttachmentResult{}, err
	}
	var last attachmentEnds
	wasSent := false
	detachment := change[attachmentEnds]{
		read: func() (_ attachmentEnds, err error) {
			last, err = getAttachmentEnds(ctx, driver, in.Attachment)
			return last, err
		},
		isDone: func(p attachmentEnds) bool {
			state := p.attachment().State
			return state == "" || state == cloud.Detaching && !in.Force
		},
		check: func(p attachmentEnds) error { return checkReleased(p, in) },
		send: func() error {
			hasFreshProof := in.Attempt.isFirstWithin(ctx, in.ReleasedAt, maxProofAge-time.Since(start))
			if in.Condition == plan.IfReleased && last.server.State == cloud.Running && !isStillAttaching(last) && !hasFreshProof {
				if err := a.checkGuestReleased(ctx, in, last.attachment()); err != nil {
					return err
				}
			}
			detach := driver.DetachVolume
			if forced, ok := driver.(cloud.ForcedDetacher); ok && in.Force {
				detach = forced.ForceDetachVolume
			}
			wasSent = true
			return detach(ctx, cloud.DetachSpec{Server: in.Server, Volume: in.Volume})
		},
	}
	// Any other condition rests on the server's present state.
	err = a.sendAfterPredecessor(ctx, in.AttachmentScope, detachment, detachWatch, in.Condition == plan.AssumeUnmounted)
	isVisible := err == nil && a.pollUntilVisible(ctx, driver, in.Attachment, func(now cloud.Attachment, listed bool) bool {
		return !listed || now.State == cloud.Detaching
	})
	return AttachmentResult{IsVisible: isVisible, Evidence: getEvidence(in.Attempt, wasSent)}, err
}

func checkReleased(p attachmentEnds, in DetachInput) error {
	switch now, condition := p.attachment(), in.Condition; {
	case now.Root && !in.Root:
		return fault.Errorf(fault.Invalid, "volume %s is the root volume of server %s", now.Volume, now.Server)
	case p.server.State == cloud.Stopped:
		return nil
	case p.server.State != cloud.Running:
		return newServerStateError(p.server)
	case p.volume.RequiresStoppedServer:
	case condition == plan.AssumeUnmounted, condition == plan.IfReleased, condition == plan.IfStillAttaching && isStillAttaching(p):
		return nil
	}
	return fault.Errorf(fault.NeedsStop, "server %s is running, and its guest may have volume %s mounted", p.server.ID, p.volume.ID)
}

func isStillAttaching(p attachmentEnds) bool {
	byVolume, _ := p.volume.FindAttachment(p.server.ID)
	return p.attachment().State == cloud.Attaching && byVolume.State != cloud.Attached
}

func (a *Activities) checkGuestReleased(ctx context.Context, in DetachInput, attachment cloud.Attachment) error {
	_, err := a.callGuest(ctx, GuestInput{
		Scope: in.Scope, Server: in.Server,
		Attachments: []cloud.Attachment{attachment}, Request: guest.Request{Layout: guest.Layout{Signatures: map[string][]string{in.Volume: in.Signatures}}},
	}, guest.Check)
	if fault.CodeOf(err) == fault.Unavailable {
		// No detach was sent, so the outcome is known.
		return fault.Errorf(fault.Busy, "%v", err)
	}
	return err
}
