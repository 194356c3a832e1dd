package steps

import (
	"cmp"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/saga"
)

func (r *run) launchServer(ctx workflow.Context, action plan.LaunchServer) error {
	launch := consistency.ExpectLaunch(r.server, action.Token)
	id, err := r.sender.SendForResult(ctx, activities.LaunchServer, activities.LaunchInput{ServerScope: r.newEffectScope(launch), LaunchServer: action})
	if err != nil {
		return err
	}
	r.Outputs.NewServer = id
	if r.getPower(id).mayBeBooting = true; action.NoWait {
		return nil
	}
	return r.awaitLaunchedServer(ctx, plan.AwaitLaunch{Source: r.server, Token: action.Token, MayBeStopped: action.MayBeStopped})
}

func (r *run) awaitLaunchedServer(ctx workflow.Context, action plan.AwaitLaunch) error {
	id := r.Outputs.NewServer
	return r.sender.AwaitEffect(ctx, consistency.ExpectLaunch(action.Source, action.Token), func(activities.Tracking) error {
		if action.MayBeStopped {
			return r.onServer(id).startServer(ctx, plan.StartServer{})
		}
		firstBoot := consistency.ExpectPower(id, cloud.Running)
		firstBoot.IsInitial = true
		r.sender.Ledger.Add(firstBoot, workflow.Now(ctx))
		return r.onServer(id).awaitServerState(ctx, cloud.Running)
	})
}

func (r *run) verifyServer(ctx workflow.Context, action plan.VerifyServer) error {
	if err := forEach(ctx, action.Attachments, len(action.Attachments), func(ctx workflow.Context, attachment cloud.Attachment) error {
		return r.awaitAttached(ctx, r.newAttachmentWait(attachment))
	}); err != nil {
		return err
	}
	if err := r.awaitServerState(ctx, cloud.Running); err != nil || action.Predecessor == "" {
		return err
	}
	return r.onServer(action.Predecessor).verifyDetached(ctx, plan.VerifyDetached{Volumes: plan.GetVolumeIDs(action.Attachments)})
}

func (r *run) verifyDetached(ctx workflow.Context, action plan.VerifyDetached) error {
	if err := r.awaitStableRead(ctx); err != nil {
		return err
	}
	in := activities.VolumeList{ServerScope: r.newServerScope(), Volumes: action.Volumes}
	in.Expectations = r.sender.GetExpectations(ctx)
	_, err := r.sender.Read(ctx, activities.CheckNoOtherVolumes, in)
	if action.OnlyWarns && fault.CodeOf(err) == fault.Conflict {
		r.Outputs.Warnings = append(r.Outputs.Warnings, saga.FormatSentence(err.Error())+" That volume has not been moved.")
		return nil
	}
	return err
}

func (r *run) deleteLaunched(ctx workflow.Context, action plan.DeleteLaunched) error {
	// A launch that got no response could otherwise create a server after the search.
	r.AwaitPendingRequests(ctx)
	action.Attachments = r.omitUndetached(action.Attachments)
	query := activities.LaunchQuery{Cloud: r.target.Cloud, Token: action.Token, KnownServer: r.Outputs.NewServer}
	for {
		if server := r.Outputs.deleting; server != nil {
			root, _ := server.Root()
			if err := r.onServer(server.ID).deleteServer(ctx, plan.DeleteServer{Root: root}); err != nil {
				if server.ID == r.Outputs.NewServer {
					// If this fails too, the compensation that gives the addresses back reports it.
					_ = r.sendAddresses(ctx, action.Addresses, server.ID, "")
				}
				// The server is stopped and has given up the volumes, so the old one can have them back.
				return &saga.NonBlockingError{Cause: err}
			}
			r.Outputs.deleting = nil
		}
		query.Expectations = r.sender.GetExpectations(ctx)
		servers, err := r.sender.Read(ctx, activities.FindLaunchedServers, query)
		servers = r.selectDeletable(servers, action)
		switch {
		case err != nil, len(servers) == 0 && (action.OnlyDuplicates || len(r.undetachedVolumes) > 0):
			return err
		case len(servers) == 0:
			// Volumes that a failed launch has reserved become free a moment after its server is deleted.
			// The launch has not failed if the detaches have begun since, and one of those may never end.
			return r.awaitStable(ctx)
		case servers[0].State.InTransition():
			err = r.sender.AwaitChange(ctx, activities.AwaitStable, activities.StableWait{Cloud: query.Cloud, Servers: []string{servers[0].ID}})
		default:
			err = r.onServer(servers[0].ID).prepareDelete(ctx, servers[0], action)
		}
		// If someone else has deleted the server meanwhile, the next search omits it.
		if err != nil && fault.CodeOf(err) != fault.ServerLost {
			return err
		}
	}
}

// selectDeletable returns those of a launch's servers that the action deletes, and reports each that it must leave to someone else.
func (r *run) selectDeletable(servers []cloud.Server, action plan.DeleteLaunched) []cloud.Server {
	return cloud.FilterSlice(servers, func(s cloud.Server) bool {
		if s.ID == r.Outputs.NewServer {
			return !action.OnlyDuplicates
		}
		if s.Origin != cloud.OriginDisputed {
			return true
		}
		if !slices.Contains(r.Outputs.KeptServers, s.ID) {
			r.Outputs.KeptServers = append(r.Outputs.KeptServers, s.ID)
		}
		note := fmt.Sprintf("A repeated launch request seems to have created server %s, and someone else has started it, so it is kept. Delete it unless it is in use.", s.ID)
		if action.OnlyDuplicates {
			r.Outputs.Warnings = append(r.Outputs.Warnings, note)
		} else {
			r.Outputs.addRollbackNote(note)
		}
		return false
	})
}

// prepareDelete takes the volumes and interfaces off a server that the operation has launched, and sets Outputs.deleting.
func (r *run) prepareDelete(ctx workflow.Context, server cloud.Server, action plan.DeleteLaunched) error {
	r.getPower(server.ID).mayStop = true
	if server.ID == r.Outputs.NewServer {
		r.Outputs.removal = &action
	}
	hasVolumes := slices.ContainsFunc(server.DataAttachments(), func(a cloud.Attachment) bool { return a.State == cloud.Attached })
	if server.State == cloud.Failed && hasVolumes {
		if !action.FencesFailed {
			// The next attempt reads the server again, so that it can stop one that has recovered.
			return &saga.NonBlockingError{Cause: fault.Errorf(fault.Busy, "server %s is in error (%s), and still has data volumes; stop it", server.ID, server.Detail)}
		}
		// The next search finds it stopped.
		return r.awaitFence(ctx, plan.AwaitFence{Server: server.ID})
	}
	if server.State != cloud.Failed {
		// The plan's list covers a volume that a stale read omits, and the read covers volumes that came with the image.
		planned := plan.GetVolumeIDs(action.Attachments)
		unplanned := cloud.FilterSlice(server.DataAttachments(), func(a cloud.Attachment) bool { return !slices.Contains(planned, a.Volume) })
		if err := r.stopServer(ctx, plan.StopServer{}); err != nil {
			return err
		}
		if err := r.detachIfStopped(ctx, slices.Concat(action.Attachments, unplanned)); err != nil {
			return err
		}
		if err := r.detachInterfaces(ctx, plan.DetachInterfaces{Interfaces: action.Interfaces}); err != nil {
			return err
		}
	}
	if !action.OnlyDuplicates {
		// From now on, a search that finds nothing is no longer stale.
		r.sender.Ledger.Remove(consistency.ExpectLaunch(server.Tags[plan.ReplacesTag], action.Token).Key)
	}
	r.Outputs.deleting = &server
	return nil
}

func (r *run) renameServer(ctx workflow.Context, action plan.RenameServer) error {
	return r.keepStopped(ctx, func() error {
		return r.sender.Send(ctx, activities.RenameServer, activities.RenameInput{ServerScope: r.newServerScope(), RenameServer: action})
	})
}

func (r *run) copyProtection(ctx workflow.Context, action plan.CopyProtection) error {
	if err := r.setInterfaceDeleteFlags(ctx, action.Interfaces); err != nil {
		return err
	}
	if err := r.setDeleteFlags(ctx, action.DeleteFlags); err != nil || !action.Protect {
		return err
	}
	return r.sender.Send(ctx, activities.ProtectServer, r.newServerScope())
}

func (r *run) deleteServer(ctx workflow.Context, action plan.DeleteServer) error {
	hasRootCopy := slices.ContainsFunc(r.Outputs.Snapshots, func(s Snapshot) bool { return s.Volume == "" })
	if action.UnlessRootUnsaved != nil && !hasRootCopy && r.server != r.record.deletedServer {
		// Keeping the server saves its root disk as well, and costs no second outage.
		r.Outputs.Warnings = append(r.Outputs.Warnings,
			fmt.Sprintf("The old server %s is kept, stopped, since its root disk has no snapshot. Delete it when you no longer need it.", r.server))
		return r.keepServer(ctx, *action.UnlessRootUnsaved)
	}
	if err := r.awaitStableRead(ctx); err != nil {
		return err
	}
	in := r.newEffectScope(consistency.ExpectExistence(r.server, false))
	if err := r.keepStopped(ctx, func() error { return r.sender.Send(ctx, activities.DeleteServer, in) }); err != nil {
		return err
	}
	if err := r.awaitServerState(ctx, ""); err != nil || !action.Root.DeleteWithServer || !action.Root.NeedsSeparateDelete {
		return err
	}
	return r.deleteVolumes(ctx, plan.DeleteVolumes{Volumes: []string{action.Root.Volume}})
}

func (r *run) keepServer(ctx workflow.Context, action plan.KeepServer) error {
	if action.Rename != nil {
		if err := r.renameServer(ctx, *action.Rename); err != nil {
			return err
		}
	}
	tags := cloud.Tags{plan.ReplacedByTag: cmp.Or(action.Standby, r.Outputs.NewServer)}
	if action.FencedBy != "" {
		tags[plan.FencedTag] = action.FencedBy
	}
	return r.removeRecord(ctx, plan.RemoveRecord{Keys: action.RecordKeys, Set: tags})
}
