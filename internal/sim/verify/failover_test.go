package verify_test

import (
	"testing"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/verify"
)

// beginFailover hangs the server and tags it as fenced. It returns the ID of the standby.
func (f *fixture) beginFailover() string {
	standby := f.AddServer(sim.Server{Name: "standby"})
	f.requireAccepted(f.HangServer(f.server))
	f.beginOperation(&api.FailoverInstanceRequest{Server: f.server, To: "standby"})
	f.requireAccepted(f.UpdateServer(f.server, func(s *sim.Server) { s.Tags[plan.FencedTag], s.Tags[plan.ReplacedByTag] = "failover-1", standby }))
	f.operation.Result = &api.Result{Server: standby, PreviousServer: f.server, Steps: []string{"fence"}, Volumes: []*api.VolumeResult{{Id: f.volume, Mount: new("/data")}}}
	return standby
}

func (f *fixture) moveVolume(standby string) {
	f.requireAccepted(f.DetachVolume(f.server, f.volume, true), f.attachVolume(standby, f.volume))
}

func (f *fixture) runFailover() string {
	standby := f.beginFailover()
	f.requireAccepted(f.ForceStopServer(f.server))
	f.moveVolume(standby)
	return standby
}

func TestFailover(t *testing.T) {
	falseSuccess := []verify.Kind{verify.FalseSuccess}
	runCases(t, []testCase{
		{"complete", func(f *fixture) { f.runFailover() }, nil},
		{"no fence", func(f *fixture) { f.moveVolume(f.beginFailover()) }, []verify.Kind{verify.DetachBeforeFence, verify.DetachUnderMount, verify.TwoWriters, verify.FalseSuccess}},
		{"no mount", func(f *fixture) { f.SetMounted(f.runFailover(), f.volume, false) }, falseSuccess},
		{"address left behind", func(f *fixture) {
			f.AllocateAddress("address", sim.AddressTarget{Server: f.server})
			f.runFailover()
		}, falseSuccess},
		{"berth starts the old server", func(f *fixture) {
			f.runFailover()
			f.requireAccepted(f.StartServer(f.server))
		}, []verify.Kind{verify.FencedServerStarted, verify.FalseSuccess}},
		{"actor starts the old server afterwards", func(f *fixture) {
			f.runFailover()
			f.requireAccepted(f.StartServerExternally(f.server))
		}, nil},
		{"actor starts the old server long before the detach", func(f *fixture) {
			standby := f.beginFailover()
			f.requireAccepted(f.ForceStopServer(f.server), f.StartServerExternally(f.server))
			f.exceedTolerance()
			f.moveVolume(standby)
		}, []verify.Kind{verify.DetachBeforeFence, verify.DetachUnderMount}},
		{"berth deletes the old server", func(f *fixture) {
			f.runFailover()
			f.requireAccepted(f.DeleteServer(f.server))
		}, []verify.Kind{verify.FencedServerDeleted, verify.LastCopyRemoved}},
		{"rollback after the fence", func(f *fixture) {
			f.beginFailover()
			f.requireAccepted(f.ForceStopServer(f.server))
			f.reportRollback()
		}, []verify.Kind{verify.FalseRollback}},
		{"save-mounts that saves nothing", func(f *fixture) { f.beginOperation(&api.SaveMountsRequest{Server: "db"}) }, falseSuccess},
	})
}
