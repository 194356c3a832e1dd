package openstacksim

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

const (
	keystoneRoot = "/identity/v3"
	novaRoot     = "/compute/v2.1"
	cinderRoot   = "/volume/v3/" + projectID
	glanceRoot   = "/image"
	neutronRoot  = "/network"
	heatRoot     = "/heat-api/v1/" + projectID
)

// userID belongs to both the password and the application credential.
const userID = "0123456789abcdef0123456789abcdef"

type reference struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
}

// domainMember is a user or a project.
type domainMember struct {
	reference
	Domain   reference
	Password string
}

func (m domainMember) hasName(name string) bool {
	return m.Name == name && (m.Domain.Name == Domain || m.Domain.ID == "default")
}

type catalogEntry struct {
	Type      string     `json:"type"`
	Endpoints []endpoint `json:"endpoints"`
}

type endpoint struct {
	Interface string `json:"interface"`
	Region    string `json:"region"`
	RegionID  string `json:"region_id"`
	URL       string `json:"url"`
}

// restrictedSuffix ends a token to which Deployment.AccessRules apply.
const restrictedSuffix = "-restricted"

// hasValidToken reports whether the request has a current token that admits it, or is a login or version discovery, which needs none.
func (a *API) hasValidToken(r *router.Request) bool {
	token, isRestricted := strings.CutSuffix(r.Header.Get("X-Auth-Token"), restrictedSuffix)
	isAdmitted := !isRestricted || slices.ContainsFunc(a.deployment.AccessRules, func(rule AccessRule) bool { return rule.MatchesRequest(r.Request) })
	return r.Call.Op == sim.OpLogin || token == a.token && isAdmitted
}

// ExpireTokens makes every token issued so far invalid.
func (a *API) ExpireTokens() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.token = rand.Text()
}

// routeKeystone registers the login, and the version documents that an SDK reads without a token to choose among the
// catalog's endpoints.
func (a *API) routeKeystone() {
	a.registerRoute("POST "+keystoneRoot+"/auth/tokens", sim.OpLogin, a.logIn)
	a.registerRoute("GET "+novaRoot+"/{$}", sim.OpLogin, newVersionHandler("v2.1"))
	a.registerRoute("GET /volume/v3/{$}", sim.OpLogin, newVersionHandler("v3.0"))
	a.registerRoute("GET /heat-api/v1/{$}", sim.OpLogin, newVersionHandler("v1.0"))
	a.registerRoute("GET "+glanceRoot+"/{$}", sim.OpLogin, newVersionHandler("v2.0"))
	a.registerRoute("GET "+neutronRoot+"/{$}", sim.OpLogin, newVersionHandler("v2.0"))
}

func newVersionHandler(id string) handler {
	type document struct {
		ID     string `json:"id"`
		Status string `json:"status"`
	}
	return func(request) (*router.Response, error) {
		return newResponse(http.StatusOK, "versions", []document{{id, "CURRENT"}}), nil
	}
}

func (a *API) logIn(r request) (*router.Response, error) {
	var body struct {
		Auth struct {
			Identity struct {
				Password    struct{ User domainMember }
				Application struct{ ID, Secret string } `json:"application_credential"`
			}
			Scope struct{ Project domainMember }
		}
	}
	if json.Unmarshal(r.Body, &body) != nil {
		return nil, r.newMalformedError()
	}
	user, project, application := body.Auth.Identity.Password.User, body.Auth.Scope.Project, body.Auth.Identity.Application
	byPassword := user.hasName(Username) && user.Password == Password && (project.hasName(Project) || project.ID == projectID)
	if !byPassword && (application.ID != ApplicationID || application.Secret != ApplicationSecret) {
		return nil, router.ErrUnauthenticated
	}
	var catalog []catalogEntry
	for _, kind := range slices.Sorted(maps.Keys(serviceRoots)) {
		if kind != "orchestration" || a.deployment.Stacks != nil {
			catalog = append(catalog, catalogEntry{kind, []endpoint{{Interface: "public", Region: Region, RegionID: Region, URL: r.getOrigin() + serviceRoots[kind]}}})
		}
	}
	token, credential := a.token, map[string][]AccessRule(nil)
	if !byPassword && len(a.deployment.AccessRules) > 0 {
		token, credential = token+restrictedSuffix, map[string][]AccessRule{"access_rules": a.deployment.AccessRules}
	}
	issued := newResponse(http.StatusCreated, "token", struct {
		Expires    time.Time               `json:"expires_at"`
		Project    reference               `json:"project"`
		User       reference               `json:"user"`
		Catalog    []catalogEntry          `json:"catalog"`
		Credential map[string][]AccessRule `json:"application_credential,omitempty"`
	}{
		Expires: time.Now().Add(time.Hour).UTC(),
		Project: reference{ID: projectID, Name: Project},
		User:    reference{ID: userID, Name: Username},
		Catalog: catalog, Credential: credential,
	})
	issued.Header = http.Header{"X-Subject-Token": {token}}
	return issued, nil
}
