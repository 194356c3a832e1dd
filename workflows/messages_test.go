package workflows_test

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/guestsim"
)

func TestAStartThatTheMutexRetriesIsShownAsAWaitForAnotherAttempt(t *testing.T) {
	t.Parallel()
	// An operation reads the status of its mutex once for each LockRetry.
	r := berthtest.New(t, "aws", func(s *berthtest.Settings) { s.Timing.Retry, s.Timing.LockRetry = time.Hour, 300*time.Millisecond })
	server := r.AddRunningServer("db")
	r.InjectFault(newPermanentFault(sim.OpStart, sim.Throttle))
	operation := r.StartOperation(r.DetachRequest(server, r.AddMountedVolumes(server, 1)...))
	defer r.TerminateWorkflow(operation.ID)

	progress := r.AwaitProgress(operation, func(p *api.Progress) bool { return strings.Contains(p.GetWaitingFor(), "StartInstances") })

	assert.Regexp(t, "^another attempt, after: the EC2 call StartInstances failed", progress.GetWaitingFor())
}

const dropInNote = "To lift that, remove their drop-ins."

var frameNoncePattern = regexp.MustCompile(`^<berth:([^:]+):`)

// notingGuests adds dropInNote to the response to each release, as a guest does whose services have gained a drop-in.
// Its calls must not overlap.
type notingGuests struct {
	*guestsim.Guests
	t *testing.T
}

// Run implements sim.Guests.
func (g notingGuests) Run(serverID, script string) sim.Output {
	output := g.Guests.Run(serverID, script)
	if actions := g.Runs(); actions[len(actions)-1] == guest.Release {
		nonce := frameNoncePattern.FindStringSubmatch(output.Stdout)[1]
		payload, err := guest.DecodeFrame(nonce, output.Stdout)
		assert.NoError(g.t, err)
		output.Stdout = guest.EncodeFrame(nonce, "note "+dropInNote+"\n"+payload)
	}
	return output
}

func TestAGuestsNoteIsReportedByADetachButNotByADestroy(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests)
	r.SetGuests(notingGuests{r.Guests, t})

	server, volume := addDatabase(r)
	detach := r.DetachRequest(server, volume)
	detach.Services = services
	assert.Contains(t, r.Run(detach).GetWarnings(), dropInNote)

	server, _ = addDatabase(r)
	destroy := r.DestroyRequest(server)
	destroy.Services = services
	assert.NotContains(t, r.Run(destroy).GetWarnings(), dropInNote)
}
