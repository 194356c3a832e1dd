package scalewaysim

import (
	"maps"
	"net/http"
	"path"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"golang.org/x/crypto/ssh"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

const (
	cloudInitKey = "cloud-init"
	hostKeysKey  = "ssh-host-fingerprints"
)

// Settings are the attributes of a Scaleway server that the model lacks.
type Settings struct {
	SecurityGroup, PlacementGroup string
	DynamicIP                     bool
	BootType                      instance.BootType
	FileSystems                   []*instance.ServerFilesystem
	// UserData has the keys other than cloud-init, which is in the model.
	UserData map[string]string
	nics     []*privateNIC
	// image is the image from which the server was created. Scaleway keeps reporting it after the root volume is
	// replaced.
	image string
}

func newSettings() *Settings {
	return &Settings{SecurityGroup: project, BootType: instance.BootTypeLocal, UserData: map[string]string{}}
}

// getSettings gives a server that the API has not created the default settings, with one private NIC.
func (a *API) getSettings(serverID string) *Settings {
	if a.settings[serverID] == nil {
		a.settings[serverID] = newSettings()
		a.addNIC(a.settings[serverID], &privateNIC{id: path.Base(serverID), serverID: serverID, network: DefaultNetwork}, nil)
	}
	return a.settings[serverID]
}

// UpdateSettings applies edit to a server's settings.
func (a *API) UpdateSettings(serverID string, edit func(*Settings)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit(a.getSettings(serverID))
}

func (a *API) buildUserData(s sim.Server) map[string]string {
	data := maps.Clone(a.getSettings(s.ID).UserData)
	if s.UserData != "" {
		data[cloudInitKey] = s.UserData
	}
	if s.AcceptsScripts() {
		data[hostKeysKey] = "256 " + ssh.FingerprintSHA256(s.HostKey().PublicKey()) + " root@" + s.Name + " (ED25519)\n"
	}
	return data
}

func (a *API) routeUserData() {
	a.router.Handle("GET "+serverPath+"/user_data", sim.OpRead, withServer(func(_ *router.Request, s sim.Server) (*router.Response, error) {
		var list instance.ListServerUserDataResponse
		for key := range a.buildUserData(s) {
			list.UserData = append(list.UserData, key)
		}
		return router.NewOKResponse(list), nil
	}))
	a.router.Handle("GET "+serverPath+"/user_data/{key}", sim.OpRead, withServer(func(r *router.Request, s sim.Server) (*router.Response, error) {
		if content, exists := a.buildUserData(s)[r.PathValue("key")]; exists {
			return router.NewTextResponse(http.StatusOK, content), nil
		}
		return nil, newNotFoundError("instance_user_data", r.PathValue("key"))
	}))
	a.router.Handle("PATCH "+serverPath+"/user_data/{key}", sim.OpModify, withServer(func(r *router.Request, s sim.Server) (*router.Response, error) {
		if key := r.PathValue("key"); key != cloudInitKey {
			a.getSettings(s.ID).UserData[key] = string(r.Body)
			return noContent, nil
		}
		return noContent, a.Cloud.UpdateServer(s.ID, func(s *sim.Server) { s.UserData = string(r.Body) })
	}))
}
