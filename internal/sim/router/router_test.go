package router_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

const validToken = "dummy-token"

// fixture is a minimal front end with one server. Its error encoder returns the error's text with the status 400.
type fixture struct {
	*router.Router
	t        *testing.T
	cloud    *sim.Cloud
	serverID string
	client   *http.Client

	mu sync.RWMutex
	// notes holds the body of each executed "POST /notes".
	notes           []string
	beforeCallCount int
}

// runWithFixture runs test in a synctest bubble, with the front end on an in-memory server.
func runWithFixture(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, cloud: sim.New(sim.Rules{NewID: func(kind sim.Resource) string { return string(kind) }}, sim.Options{})}
		f.serverID = f.cloud.AddServer(sim.Server{})
		f.Router = router.New(router.Config{
			Cloud: f.cloud, Mutex: &f.mu, PathPrefix: "/v1", BeforeCall: func() { f.beforeCallCount++ },
			Authenticate: func(r *router.Request) bool { return r.Header.Get("X-Token") == validToken },
			EncodeError: func(_ *router.Request, err error) *router.Response {
				return router.NewTextResponse(http.StatusBadRequest, err.Error())
			},
		})
		f.Handle("POST /notes", sim.OpTag, func(r *router.Request) (*router.Response, error) {
			f.notes = append(f.notes, string(r.Body)+r.Form.Get("suffix"))
			return router.NewJSONResponse(http.StatusCreated, f.notes), nil
		})
		f.Handle("GET /servers/{id}", sim.OpRead, showServerState)
		f.Handle("POST /servers/{id}", sim.OpModify, showServerState)
		f.client = httptest.NewTestServer(t, f).Client()
		test(t, f)
	})
}

func showServerState(r *router.Request) (*router.Response, error) {
	s, exists := r.GetView().GetExistingServer(r.PathValue("id"))
	if !exists {
		return nil, sim.ErrNoServer
	}
	return router.NewTextResponse(http.StatusOK, string(s.State)), nil
}

// sendWithToken returns the status and body of the response, or "no response" if the connection was aborted.
func (f *fixture) sendWithToken(token, method, path, body string) string {
	request, err := http.NewRequestWithContext(f.t.Context(), method, "http://cloud.test/v1"+path, strings.NewReader(body))
	require.NoError(f.t, err)
	request.Header.Set("X-Token", token)
	response, err := f.client.Do(request)
	if err != nil {
		return "no response"
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(f.t, err)
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(text)))
}

func (f *fixture) sendRequest(method, path string) string {
	return f.sendWithToken(validToken, method, path, "")
}

func (f *fixture) postNote(note string) string {
	return f.sendWithToken(validToken, http.MethodPost, "/notes?suffix=!", note)
}

func (f *fixture) listNotes() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.notes
}

func (f *fixture) injectOnce(kind sim.FaultKind) {
	f.cloud.InjectFault(sim.Fault{Op: sim.OpTag, Kind: kind, Times: 1, Delay: sim.NewFixedLatency(time.Minute)})
}

func formatError(err error) string { return "400 " + err.Error() }

func TestCallsAreExecutedAndRecorded(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		assert.Equal(t, `201 ["a!"]`, f.postNote("a"))
		assert.Equal(t, formatError(sim.ErrNoServer), f.sendRequest(http.MethodGet, "/servers/other"))
		assert.Contains(t, f.sendRequest(http.MethodGet, "/unknown"), "404")

		assert.Equal(t, []sim.Call{{Op: sim.OpTag, Name: "POST /notes"}, {Op: sim.OpRead, Name: "GET /servers/{id}"}}, f.cloud.ListCalls())
		assert.Equal(t, []string{"POST /notes", "GET /servers/{id}", "POST /servers/{id}"}, f.Patterns())
	})
}

func TestDynamicRouteResolvesItsCallFromAFormBody(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.HandleDynamic("/query", func(r *router.Request) (sim.Call, router.Handler) {
			return sim.Call{Op: sim.OpStop, Name: r.Form.Get("Action")}, func(r *router.Request) (*router.Response, error) {
				response := router.NewXMLResponse(http.StatusOK, "Result", struct{ Name string }{r.Call.Name}).WrapInElement("Response")
				response.Header = http.Header{"X-Count": {"1"}}
				return response, nil
			}
		})
		request, recorder := httptest.NewRequest(http.MethodPost, "/v1/query", strings.NewReader("Action=Stop")), httptest.NewRecorder()
		request.Header = http.Header{"X-Token": {validToken}, "Content-Type": {"application/x-www-form-urlencoded"}}

		f.ServeHTTP(recorder, request)

		assert.Equal(t, "<Response><Result><Name>Stop</Name></Result></Response>", recorder.Body.String())
		assert.Equal(t, http.Header{"X-Count": {"1"}, "Content-Type": {"text/xml;charset=UTF-8"}}, recorder.Header())
		assert.Equal(t, []sim.Call{{Op: sim.OpStop, Name: "Stop"}}, f.cloud.ListCalls())
	})
}

func TestRejectedCallsNeverReachTheHandler(t *testing.T) {
	for kind, expected := range map[sim.FaultKind]struct{ withValidToken, withInvalidToken error }{
		sim.Throttle:   {router.ErrThrottled, router.ErrThrottled},
		sim.Outage:     {router.ErrUnavailable, router.ErrUnavailable},
		sim.Deny:       {router.ErrDenied, router.ErrUnauthenticated},
		sim.Expire:     {router.ErrUnauthenticated, router.ErrUnauthenticated},
		sim.NoCapacity: {router.ErrNoCapacity, router.ErrUnauthenticated},
		sim.Reject:     {router.ErrRejected, router.ErrUnauthenticated},
	} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			f.cloud.InjectFault(sim.Fault{Op: sim.OpTag, Kind: kind, Times: 2})

			assert.Equal(t, formatError(expected.withValidToken), f.postNote("a"), kind)
			assert.Equal(t, formatError(expected.withInvalidToken), f.sendWithToken("other", http.MethodPost, "/notes", "b"), kind)
			assert.Equal(t, formatError(router.ErrUnauthenticated), f.sendWithToken("other", http.MethodPost, "/notes", "c"), kind)
			assert.Equal(t, `201 ["d!"]`, f.postNote("d"), kind)
			assert.Equal(t, 4, f.beforeCallCount, kind)
		})
	}
}

func TestExpiredCredentialsRejectCallsUntilTheirDurationHasPassed(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.cloud.ExpireCredentials(time.Hour)
		assert.Equal(t, formatError(router.ErrUnauthenticated), f.postNote("a"))
		time.Sleep(time.Hour)
		assert.Equal(t, `201 ["b!"]`, f.postNote("b"))
	})
}

func TestLostResponseStillExecutesTheCall(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.injectOnce(sim.LoseResponse)
		assert.Equal(t, "no response", f.postNote("a"))
		assert.Equal(t, []string{"a!"}, f.listNotes())
	})
}

func TestRepeatedCallReturnsTheFirstResponse(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.injectOnce(sim.Repeat)
		assert.Equal(t, `201 ["a!"]`, f.postNote("a"))
		assert.Equal(t, []string{"a!", "a!"}, f.listNotes())
	})
}

func TestLateCallKeepsItsContentAndBlocksNoOtherCall(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.injectOnce(sim.Late)
		assert.Equal(t, "no response", f.postNote("late"))
		time.Sleep(time.Minute - time.Second)
		assert.Equal(t, `201 ["prompt!"]`, f.postNote("prompt"))
		time.Sleep(2 * time.Second)
		assert.Equal(t, []string{"prompt!", "late!"}, f.listNotes())
	})
}

func TestCallThatWaitsInAHookBlocksNoOtherCall(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.cloud.OnCall(func(call sim.Call, _ sim.Phase) {
			if call.Op == sim.OpTag {
				time.Sleep(time.Hour)
			}
		})
		var pending sync.WaitGroup
		pending.Go(func() { assert.Equal(t, `201 ["a!"]`, f.postNote("a")) })
		start := time.Now()
		synctest.Wait()

		assert.Equal(t, "200 running", f.sendRequest(http.MethodGet, "/servers/"+f.serverID))
		assert.Zero(t, time.Since(start))
		pending.Wait()
	})
}

func TestLagAppliesOnlyToReads(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.cloud.SetLag(sim.Lag{Own: time.Minute})
		require.NoError(t, f.cloud.StopServer(f.serverID))

		assert.Equal(t, "200 running", f.sendRequest(http.MethodGet, "/servers/"+f.serverID))
		assert.Equal(t, "200 stopped", f.sendRequest(http.MethodPost, "/servers/"+f.serverID))
		time.Sleep(time.Minute)
		assert.Equal(t, "200 stopped", f.sendRequest(http.MethodGet, "/servers/"+f.serverID))
	})
}

func TestReadPicksAtMostOneReplica(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.Handle("GET /static", sim.OpRead, func(*router.Request) (*router.Response, error) {
			return &router.Response{Status: http.StatusNoContent}, nil
		})
		f.Handle("GET /twice/{id}", sim.OpRead, func(r *router.Request) (*router.Response, error) {
			r.GetView()
			return showServerState(r)
		})
		require.NoError(t, f.cloud.StopServer(f.serverID))
		f.cloud.InjectFault(sim.Fault{Op: sim.OpRead, Kind: sim.Stale, Times: 1})

		assert.Equal(t, "204 ", f.sendRequest(http.MethodGet, "/static"))
		assert.Equal(t, "200 running", f.sendRequest(http.MethodGet, "/twice/"+f.serverID))
		assert.Equal(t, "200 stopped", f.sendRequest(http.MethodGet, "/twice/"+f.serverID))
	})
}

func TestOnlyConcurrentReadsShareTheLock(t *testing.T) {
	for _, c := range []struct {
		op                        sim.Op
		concurrentReads, isShared bool
	}{{sim.OpRead, true, true}, {sim.OpRead, false, false}, {sim.OpStop, true, false}} {
		var mu sync.RWMutex
		r := router.New(router.Config{Cloud: sim.New(sim.Rules{}, sim.Options{}), Mutex: &mu, ConcurrentReads: c.concurrentReads})
		r.Handle("/", c.op, func(*router.Request) (*router.Response, error) {
			assert.False(t, mu.TryLock(), "%+v", c)
			isShared := mu.TryRLock()
			if isShared {
				mu.RUnlock()
			}
			return router.NewOKResponse(isShared), nil
		})
		assert.HTTPBodyContains(t, r.ServeHTTP, http.MethodGet, "/", nil, fmt.Sprint(c.isShared), "%+v", c)
	}
}

func TestUnreadableRequestIsNotExecuted(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		assert.Equal(t, formatError(router.ErrMalformed), f.sendRequest(http.MethodPost, "/notes?suffix=%zz"))
		recorder := httptest.NewRecorder()
		f.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/v1/notes", iotest.ErrReader(io.ErrUnexpectedEOF)))
		assert.Equal(t, router.ErrMalformed.Error(), recorder.Body.String())
		assert.Empty(t, f.cloud.ListCalls())
	})
}

func TestBodyThatCannotBeEncodedYieldsAnInternalError(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.Handle("GET /channel", sim.OpRead, func(*router.Request) (*router.Response, error) { return router.NewOKResponse(make(chan int)), nil })
		assert.Contains(t, f.sendRequest(http.MethodGet, "/channel"), "500 encode the response")
	})
}

type codeError string

func (e codeError) Error() string { return string(e) }

func TestConvertError(t *testing.T) {
	known := map[error]codeError{sim.ErrNoServer: "NotFound"}
	for err, expected := range map[error]codeError{
		codeError("Own"): "Own", fmt.Errorf("stop: %w", sim.ErrNoServer): "NotFound", errors.New("other"): "Unknown other",
	} {
		assert.Equal(t, expected, router.ConvertError(err, known, func(err error) codeError { return codeError("Unknown " + err.Error()) }))
	}
}

func TestPagesCoverEveryItemOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items, size := rapid.SliceOf(rapid.Int()).Draw(t, "items"), rapid.IntRange(1, 5).Draw(t, "size")
		joined := []int{}
		for offset, hasMore := 0, true; hasMore; offset += size {
			var page []int
			page, hasMore = router.SelectPage(items, offset, size)
			require.True(t, len(page) == size || !hasMore && len(page) < size)
			require.True(t, len(page) > 0 || len(items) == 0)
			joined = append(joined, page...)
		}
		assert.Equal(t, append([]int{}, items...), joined)
		beyondEnd, _ := router.SelectPage(items, len(items)+size, size)
		assert.Empty(t, beyondEnd)
	})
}
