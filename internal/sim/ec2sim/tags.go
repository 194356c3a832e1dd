package ec2sim

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
)

const (
	nameTag        = "Name"
	maxTags        = 50
	maxValueLength = 256
)

type tagXML struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

func renderTags(tags map[string]string) []tagXML {
	return cloud.MapSlice(slices.Sorted(maps.Keys(tags)), func(key string) tagXML { return tagXML{key, tags[key]} })
}

func getServerTags(s sim.Server) map[string]string { return addNameTag(s.Tags, s.Name) }

func getVolumeTags(v sim.Volume) map[string]string { return addNameTag(v.Tags, v.Name) }

func addNameTag(tags map[string]string, name string) map[string]string {
	all := make(map[string]string, len(tags)+1)
	maps.Copy(all, tags)
	if name != "" {
		all[nameTag] = name
	}
	return all
}

// setServerTags replaces the server's tags. The tag Name is stored in sim.Server.Name instead.
func setServerTags(s *sim.Server, tags map[string]string) {
	s.Name, s.Tags = tags[nameTag], maps.Clone(tags)
	delete(s.Tags, nameTag)
}

// setVolumeTags is like setServerTags, for a volume.
func setVolumeTags(v *sim.Volume, tags map[string]string) {
	v.Name, v.Tags = tags[nameTag], maps.Clone(tags)
	delete(v.Tags, nameTag)
}

func isReservedKey(key string) bool { return strings.HasPrefix(key, "aws:") }

// addTags adds the request's tags to existing, and returns an error if that exceeds one of EC2's limits.
func addTags(existing map[string]string, q query) error {
	for _, tag := range q.getStructs("Tag") {
		key, value := tag.Get("Key"), tag.Get("Value")
		switch {
		case isReservedKey(key):
			return newError("InvalidParameterValue", "Tag keys starting with 'aws:' are reserved.")
		case utf8.RuneCountInString(value) > maxValueLength:
			return newError("InvalidParameterValue", "The tag value (%s) is too long.", value)
		}
		existing[key] = value
	}
	if len(slices.DeleteFunc(slices.Collect(maps.Keys(existing)), isReservedKey)) > maxTags {
		return newError("TagLimitExceeded", "A resource has at most %d tags.", maxTags)
	}
	return nil
}

// parseTagSpecification returns the tags in the request's TagSpecification whose ResourceType is resource.
func parseTagSpecification(q query, resource string) (map[string]string, error) {
	for _, specification := range q.getStructs("TagSpecification") {
		if specification.Get("ResourceType") != resource {
			continue
		}
		if len(specification.getStructs("Tag")) == 0 {
			return nil, newError("InvalidParameterValue", "A tag specification must have at least one tag.")
		}
		tags := map[string]string{}
		return tags, addTags(tags, specification)
	}
	return nil, nil
}

type resourceTagXML struct {
	Resource string `xml:"resourceId"`
	Type     string `xml:"resourceType"`
	tagXML
}

// describeTags lists the tags of instances and volumes.
func (a *API) describeTags(q query) (response, error) {
	var all []resourceTagXML
	add := func(id, kind string, tags map[string]string) {
		for _, tag := range renderTags(tags) {
			all = append(all, resourceTagXML{id, kind, tag})
		}
	}
	view := q.request.GetView()
	for _, s := range view.ListServers() {
		add(s.ID, "instance", getServerTags(s))
	}
	for _, v := range view.ListVolumes() {
		add(v.ID, "volume", getVolumeTags(v))
	}
	rows, next, err := listing[resourceTagXML]{
		id: func(t resourceTagXML) string { return t.Resource + t.Key },
		filters: map[string]func(resourceTagXML) []string{
			"resource-id": wrapScalar(func(t resourceTagXML) string { return t.Resource }),
			"key":         wrapScalar(func(t resourceTagXML) string { return t.Key }),
		},
	}.selectPage(q, all)
	return struct {
		Tags []resourceTagXML `xml:"tagSet>item"`
		Next string           `xml:"nextToken,omitempty"`
	}{rows, next}, err
}

func (a *API) createTags(q query) (response, error) {
	if !strings.HasPrefix(q.Get("ResourceId.1"), "snap-") {
		return a.editTags(q, func(tags map[string]string) error { return addTags(tags, q) })
	}
	tags := map[string]string{}
	if err := addTags(tags, q); err != nil {
		return nil, err
	}
	for _, id := range q.getList("ResourceId") {
		if err := a.Cloud.TagSnapshot(id, tags); err != nil {
			return nil, err
		}
	}
	return returnXML{true}, nil
}

// deleteTags removes every tag if the request names none, as EC2 does.
func (a *API) deleteTags(q query) (response, error) {
	requestedTags := q.getStructs("Tag")
	return a.editTags(q, func(tags map[string]string) error {
		maps.DeleteFunc(tags, func(key, value string) bool {
			return !isReservedKey(key) && (len(requestedTags) == 0 || slices.ContainsFunc(requestedTags, func(tag query) bool {
				return tag.Get("Key") == key && (!tag.Has("Value") || tag.Get("Value") == value)
			}))
		})
		return nil
	})
}

func (a *API) editTags(q query, edit func(map[string]string) error) (response, error) {
	for _, id := range q.getList("ResourceId") {
		editResource := a.editServerTags
		if strings.HasPrefix(id, "vol-") {
			editResource = a.editVolumeTags
		}
		if err := editResource(id, edit); err != nil {
			return nil, err
		}
	}
	return returnXML{true}, nil
}

func (a *API) editServerTags(id string, edit func(map[string]string) error) error {
	s, err := a.getServer(id)
	tags := getServerTags(s)
	if err = cmp.Or(err, edit(tags)); err != nil {
		return err
	}
	return a.Cloud.UpdateServer(id, func(s *sim.Server) { setServerTags(s, tags) })
}

func (a *API) editVolumeTags(id string, edit func(map[string]string) error) error {
	v, err := a.getVolume(id)
	tags := getVolumeTags(v)
	if err = cmp.Or(err, edit(tags)); err != nil {
		return err
	}
	return a.Cloud.UpdateVolume(id, func(v *sim.Volume) { setVolumeTags(v, tags) })
}
