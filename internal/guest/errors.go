package guest

import (
	"cmp"
	"strings"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// failureCodes has the code for each kind of failure that the script reports.
var failureCodes = map[string]fault.Code{
	"busy":     fault.GuestBusy,        // Something uses a volume.
	"unfit":    fault.GuestUnsupported, // berth cannot work in this guest, although it could stop the server instead.
	"refused":  fault.Conflict,         // A person must first clear something.
	"invalid":  fault.Invalid,          // The request can never succeed.
	"missing":  fault.NotFound,         // There is no such service.
	"mismatch": fault.Mismatch,         // A volume does not hold the filesystem that it did.
	"later":    fault.Busy,             // Another run of the script is in progress.
	"failed":   fault.Failed,           // A command in the guest failed.
}

// NewNoChannelError returns the error for a guest that definitely has no channel, as opposed
// to one whose channel does not respond. A server that is booting may still get one.
func NewNoChannelError(reason string) error {
	return fault.Errorf(fault.NoChannel, "there is no channel to the guest: %s", reason)
}

// parseFailure returns the error for a failure record's kind and message. records are those that preceded it.
func parseFailure(kind, message string, records []Record) error {
	if kind == "absent" {
		return NewNoChannelError(message)
	}
	// Nothing is known about an unknown kind's effects, which is what Failed means.
	err := fault.New(cmp.Or(failureCodes[kind], fault.Failed), message)
	if err.Code != fault.Failed {
		err.SideEffects = parseSideEffects(records)
	}
	return err
}

// parseSideEffects returns nil if records report none.
func parseSideEffects(records []Record) *fault.SideEffects {
	var e fault.SideEffects
	lists := map[string]*[]string{
		"restarted": &e.Restarted, "restarting": &e.Restarting, "left-stopped": &e.LeftStopped, "remounted": &e.Remounted, "reactivated": &e.Reactivated,
	}
	var result *fault.SideEffects
	for _, r := range records {
		if list, ok := lists[r[0]]; ok {
			*list = append(*list, cloud.SanitizeText(UnescapePath(strings.Join(r[1:], " "))))
			result = &e
		}
	}
	return result
}
