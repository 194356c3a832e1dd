package steps

import (
	"encoding/json"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/internal/plan"
)

// handlers has the implementation of every plan.Action.
var handlers = []handler{
	newHandler((*run).attachVolumes),
	newHandler((*run).revertAttach),
	newHandler((*run).detachVolumes),
	newHandler((*run).revertDetach),
	newHandler((*run).deleteVolumes),

	newHandler((*run).runStopStep),
	newHandler((*run).startServer),
	newHandler((*run).beginRestart),
	newHandler((*run).restartServer),

	newHandler((*run).beginFence),
	newHandler((*run).awaitFence),
	newHandler((*run).awaitLaunch),
	newHandler((*run).transferVolumes),

	newHandler((*run).writeRecord),
	newHandler((*run).removeRecord),
	newHandler((*run).recordCommit),
	newHandler((*run).launchServer),
	newHandler((*run).verifyServer),
	newHandler((*run).verifyDetached),
	newHandler((*run).deleteLaunched),
	newHandler((*run).renameServer),
	newHandler((*run).resizeServer),
	newHandler((*run).confirmResize),
	newHandler((*run).copyProtection),
	newHandler((*run).deleteServer),
	newHandler((*run).keepServer),

	newHandler((*run).releaseVolumes),
	newHandler((*run).mountVolumes),
	newHandler((*run).saveMounts),
	newHandler((*run).awaitGuest),
	newHandler((*run).prepareGuest),
	newHandler((*run).runHook),
	newHandler((*run).runStartHook),
	newHandler((*run).awaitHealth),

	newHandler((*run).moveAddresses),
	newHandler((*run).releaseAddresses),
	newHandler((*run).attachInterfaces),
	newHandler((*run).detachInterfaces),
	newHandler((*run).setMemberships),

	newHandler((*run).createRoot),
	newHandler((*run).attachNewRoot),
	newHandler((*run).detachNewRoot),
	newHandler((*run).deleteNewRoot),
	newHandler((*run).reimageServer),
	newHandler((*run).finalizeRoot),
	newHandler((*run).setMetadata),
	newHandler((*run).restoreMetadata),
	newHandler((*run).removeMetadataBackups),

	newHandler((*run).createSnapshots),
	newHandler((*run).snapshotLocalRoot),
	newHandler((*run).findSnapshots),
	newHandler((*run).awaitSnapshots),
	newHandler((*run).expireSnapshots),
	newHandler((*run).runFreezeHook),
	newHandler((*run).snapshotSet),
	newHandler((*run).discardSnapshots),

	newHandler((*run).modifyVolumes),
	newHandler((*run).expandFilesystems),
	newHandler((*run).snapshotSources),
	newHandler((*run).createCopies),
	newHandler((*run).keepCopies),
	newHandler((*run).discardCopies),
	newHandler((*run).retireVolumes),
	newHandler((*run).deleteUnused),
}

func findHandler(kind plan.Kind) (func(*run, workflow.Context, json.RawMessage) error, bool) {
	if index := slices.IndexFunc(handlers, func(h handler) bool { return h.kind == kind }); index >= 0 {
		return handlers[index].handle, true
	}
	return nil, false
}
