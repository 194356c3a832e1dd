package openstacksim

import (
	"net/http"
	"time"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

func (a *API) resizeServer(r request, s instance) (*router.Response, error) {
	var body struct {
		Resize struct {
			Flavor     string `json:"flavorRef"`
			DiskConfig string `json:"OS-DCF:diskConfig"`
		}
	}
	if !r.decodeBody(&body) {
		return nil, r.newMalformedError()
	}
	if err := s.checkState("resize"); err != nil {
		return nil, err
	}
	old, limits := a.getFlavor(s.Server), a.getComputeLimits(a.Cloud.ConsistentView())
	next, exists := a.findFlavor(body.Resize.Flavor)
	switch {
	case !exists:
		return nil, newError(http.StatusBadRequest, "Flavor %s could not be found.", body.Resize.Flavor)
	case next.ID == old.ID:
		return nil, newError(http.StatusBadRequest, "When resizing, instances must change flavor!")
	case next.VCPUs > old.VCPUs && exceedsLimit(limits.CoresUsed+next.VCPUs-old.VCPUs, limits.Cores),
		next.RAMMB > old.RAMMB && exceedsLimit(limits.RAMMBUsed+next.RAMMB-old.RAMMB, limits.RAMMB):
		return nil, newError(http.StatusForbidden, "Quota exceeded for cores, ram")
	case s.LocalRoot && next.DiskGB < old.DiskGB, next.EphemeralGB < old.EphemeralGB:
		// Only the compute host finds that a disk would shrink.
		a.recordAction(s.ID, "resize", time.Now())
		return accepted, nil
	}
	err := a.runAction(s, "resize", func() error {
		s.settings.LaunchedAt = s.getLaunchTime().Add(time.Minute)
		return a.Cloud.ResizeServer(s.ID, next.Name)
	})
	if err != nil {
		return nil, s.newStateError("resize")
	}
	s.settings.AutoDiskConfig = body.Resize.DiskConfig == "AUTO"
	return accepted, nil
}

// newResizeFinisher returns the handler of the action confirmResize or revertResize.
func (a *API) newResizeFinisher(action string) serverHandler {
	return func(_ request, s instance) (*router.Response, error) {
		if s.Protected {
			return nil, s.newLockedError()
		}
		if s.status != "VERIFY_RESIZE" || a.runAction(s, action, func() error { return a.Cloud.FinishResize(s.ID, action == "confirmResize") }) != nil {
			return nil, s.newStateError(action)
		}
		return accepted, nil
	}
}

// confirmResizes confirms each finished resize, if Deployment.ConfirmsResizes is set.
func (a *API) confirmResizes() {
	if !a.deployment.ConfirmsResizes {
		return
	}
	for _, s := range a.Cloud.ConsistentView().FilterServers(func(s sim.Server) bool { return s.UnconfirmedResizeFrom != "" }) {
		if a.Cloud.FinishResize(s.ID, true) == nil {
			a.recordAction(s.ID, "confirmResize", time.Time{})
		}
	}
}
