package fault

import "strings"

// SideEffects lists what the release of a volume did in a guest before the guest rejected it. A nil pointer means no
// effects.
type SideEffects struct {
	// Restarted are the services that were stopped and have been started again.
	Restarted []string `json:"restarted,omitempty"`
	// Restarting are the services whose stop timed out. systemd starts each again once it has stopped.
	Restarting []string `json:"restarting,omitempty"`
	// LeftStopped are the services that were stopped and will not be started again automatically.
	LeftStopped []string `json:"left_stopped,omitempty"`
	// Remounted are the mount points that were unmounted, and are mounted again.
	Remounted []string `json:"remounted,omitempty"`
	// Reactivated names what else was deactivated, and is active again, such as swap.
	Reactivated []string `json:"reactivated,omitempty"`
}

// IsUndone reports whether the guest is in the state that it was in before the release.
func (e *SideEffects) IsUndone() bool { return e == nil || len(e.Restarting)+len(e.LeftStopped) == 0 }

// Describe returns the effects as sentences, or an empty string if there are none.
func (e *SideEffects) Describe() string {
	if e == nil {
		return ""
	}
	var sentences []string
	for _, effect := range []struct {
		prefix string
		names  []string
	}{
		{"These services were stopped and restarted: ", e.Restarted},
		{"These services may still be stopping, and each starts again once it has stopped: ", e.Restarting},
		{"These services were told to stop and were not restarted, so start them yourself: ", e.LeftStopped},
		{"These filesystems were unmounted and mounted again: ", e.Remounted},
		{"These were deactivated and activated again: ", e.Reactivated},
	} {
		if len(effect.names) > 0 {
			sentences = append(sentences, effect.prefix+strings.Join(effect.names, ", ")+".")
		}
	}
	return strings.Join(sentences, " ")
}
