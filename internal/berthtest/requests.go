package berthtest

import "github.com/berth/berth/api"

// AttachRequest returns a plain attach.
func (r *Env) AttachRequest(server string, volumes ...string) *api.AttachRequest {
	request := &api.AttachRequest{Cloud: r.Name, Server: server}
	for _, id := range volumes {
		request.Volumes = append(request.Volumes, &api.AttachVolume{Id: id})
	}
	return request
}

// DetachRequest returns a detach that may stop the server.
func (r *Env) DetachRequest(server string, volumes ...string) *api.DetachRequest {
	request := &api.DetachRequest{Cloud: r.Name, Server: server, AllowStop: true}
	for _, id := range volumes {
		request.Volumes = append(request.Volumes, &api.VolumeRef{Id: id})
	}
	return request
}

// ReplaceRequest returns a replace that goes to the cloud's new image.
func (r *Env) ReplaceRequest(server string) *api.ReplaceInstanceRequest {
	return &api.ReplaceInstanceRequest{Cloud: r.Name, Server: server, Image: r.Rules().NewImage, WithoutUserData: r.Features.HidesUserData}
}

// ResizeRequest returns a replace that changes only the type, to the cloud's other one.
func (r *Env) ResizeRequest(server string) *api.ReplaceInstanceRequest {
	return &api.ReplaceInstanceRequest{Cloud: r.Name, Server: server, Type: r.Rules().OtherType}
}

// MoveRequest returns a move that may stop either server.
func (r *Env) MoveRequest(from, to string, volumes ...string) *api.MoveRequest {
	return &api.MoveRequest{Cloud: r.Name, Server: from, To: to, Volumes: r.DetachRequest(from, volumes...).GetVolumes(), AllowStop: true}
}

// FailoverRequest returns a failover to the standby or, if that is empty, to a new server.
func (r *Env) FailoverRequest(server, standby string) *api.FailoverInstanceRequest {
	return &api.FailoverInstanceRequest{Cloud: r.Name, Server: server, To: standby, WithoutUserData: standby == "" && r.Features.HidesUserData}
}

// DestroyRequest returns a destroy, and tells the cloud that the volumes are meant to go.
func (r *Env) DestroyRequest(server string, toDelete ...string) *api.DestroyRequest {
	r.AllowVolumeDeletion(toDelete...)
	return &api.DestroyRequest{Cloud: r.Name, Server: server, DeleteVolumes: r.DetachRequest(server, toDelete...).GetVolumes()}
}
