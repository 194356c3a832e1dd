package mutex

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/internal/fault"
)

// errRestartForgotten means that the mutex was terminated, and its successor knows nothing of the restart.
var errRestartForgotten = errors.New("the mutex no longer has the pending restart")

// restartClaim records that a run must see a server restarted before it ends.
type restartClaim struct {
	claim
	// isRegistered means that the mutex will reply to the ticket. Otherwise the restart must be requested again.
	isRegistered bool
}

// RequestRestart makes the mutex of a held server start it once its holders are done, even if this run is terminated.
func (s *Set) RequestRestart(ctx workflow.Context, server Resource) {
	c := s.held[s.findHeld(server)]
	s.setRestartClaim(restartClaim{c, true})
	s.sendMessage(ctx, RequestRestart, c)
}

// CancelRestart keeps the mutex of a held server from making a restart that an earlier holder has requested.
func (s *Set) CancelRestart(ctx workflow.Context, server Resource) {
	s.sendMessage(ctx, CancelRestart, s.held[s.findHeld(server)])
}

// InheritRestart takes over a restart that was pending when this run's predecessor was reset.
func (s *Set) InheritRestart(server Resource) {
	s.setRestartClaim(restartClaim{resource: server})
}

// IsRestartPending reports whether the run has stopped the server, or shares another's stop of it.
func (s *Set) IsRestartPending(server Resource) bool { return s.findRestartClaim(server) >= 0 }

func (s *Set) findRestartClaim(server Resource) int {
	return slices.IndexFunc(s.restartClaims, func(c restartClaim) bool { return c.resource == server })
}

func (s *Set) setRestartClaim(c restartClaim) {
	s.removeRestartClaim(c.resource)
	s.restartClaims = append(s.restartClaims, c)
}

func (s *Set) removeRestartClaim(server Resource) {
	s.restartClaims = slices.DeleteFunc(s.restartClaims, func(c restartClaim) bool { return c.resource == server })
}

// removeCompletedRestart drops a claim whose restart has succeeded while the run was not waiting for it. If the run
// requested it again, the mutex would start a server that a later holder has stopped for good. That reply precedes the next grant.
func (s *Set) removeCompletedRestart(server Resource) {
	if index := s.findRestartClaim(server); index >= 0 && s.restartClaims[index].isRegistered {
		if reply, ok := s.replies[replyKey{s.restartClaims[index].ticket.Number, false}]; ok && reply.Failure == "" {
			s.removeRestartClaim(server)
		}
	}
}

// AwaitRestart waits until the server's mutex has started it. After a failure, the next call asks the mutex to try again.
// It releases the locks of all servers, because one could not be acquired again while a later one in the order is held.
func (s *Set) AwaitRestart(ctx workflow.Context, server Resource) error {
	for {
		s.releaseWhere(ctx, func(r Resource) bool { return r.Kind == Server })
		c := s.restartClaims[s.findRestartClaim(server)]
		if !c.isRegistered {
			// Acquiring a lock registers its pending restart.
			if err := s.AcquireLocks(ctx, []Resource{server}); err != nil {
				return err
			}
			continue
		}
		err := s.awaitRestartReply(ctx, c.claim)
		if err == nil {
			// The steps after a restart need the server running, so they cannot use another stop.
			s.SharesStop = false
			s.removeRestartClaim(server)
			return nil
		}
		// The mutex has nothing more to send to that ticket.
		s.setRestartClaim(restartClaim{resource: server})
		if !errors.Is(err, errRestartForgotten) {
			return err
		}
	}
}

func (s *Set) awaitRestartReply(ctx workflow.Context, c claim) error {
	timing := s.reader.Timing
	defer s.reader.ShowWait("")()
	isForgotten := false
	for deadline := workflow.Now(ctx).Add(timing.Lock); workflow.Now(ctx).Before(deadline) && ctx.Err() == nil; {
		reply, ok := s.receiveReply(ctx, replyKey{c.ticket.Number, false}, timing.LockRetry)
		switch {
		case ok && reply.Failure != "":
			return fault.Errorf(fault.Failed, "%s", reply.Failure)
		case ok:
			return nil
		case isForgotten:
			// The status may have been read just after the mutex sent its reply, so the restart counts as lost only after one more wait.
			return errRestartForgotten
		}
		status, err := s.reader.Read(ctx, readStatus, c.resource.MutexID())
		isForgotten = err == nil && (status.PendingRestart == nil || !slices.Contains(status.PendingRestart.Waiters, c.ticket))
		switch {
		case status.Holder != nil:
			s.reader.WaitingFor = fmt.Sprintf("operation %s, which shares the stop", status.Holder.WorkflowID)
		case status.Retrying != "":
			s.reader.WaitingFor = "another attempt, after: " + status.Retrying
		default:
			s.reader.WaitingFor = ""
		}
	}
	return cmp.Or(ctx.Err(), fault.Errorf(fault.Failed, "%s has not been started after %s", c.resource, timing.Lock))
}
