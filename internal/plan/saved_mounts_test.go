package plan_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/plan"
)

func newEntry(volumeID, target string) guest.Entry {
	return guest.Entry{Volume: volumeID, Source: "UUID=" + volumeID, Target: target, Type: "xfs", Options: "noatime", Pass: "2"}
}

func newSavedMounts(entries ...guest.Entry) plan.SavedMounts {
	volumeIDs := cloud.MapSlice(entries, func(e guest.Entry) string { return e.Volume })
	return plan.SavedMounts{}.Merge(plan.SavedMounts{Volumes: volumeIDs, Layout: guest.Layout{Entries: entries}}, nil)
}

func listMountPaths(saved plan.SavedMounts) []string {
	return cloud.MapSlice(saved.ListMounts(), func(m guest.NewMount) string { return m.Volume + ":" + m.Path })
}

func newRandomSavedMounts(random *rand.Rand) (saved plan.SavedMounts) {
	for index := range 1 + random.IntN(12) {
		id, path := fmt.Sprintf("vol-%x", random.Uint64()), fmt.Sprintf("/%x/é\\040%d", random.Uint64(), index)
		update := plan.SavedMounts{Volumes: []string{id}}
		switch random.IntN(4) {
		case 0:
			update.Mounts = []guest.NewMount{{Volume: id, Path: path, ReadOnly: random.IntN(2) == 0}}
		case 1:
			update.Layout = guest.Layout{Entries: []guest.Entry{newEntry(id, path)}, Signatures: map[string][]string{id: {id}}}
		case 2:
			update.Layout = guest.Layout{
				Entries: []guest.Entry{newEntry(id, path), newEntry(id, path+"/inner")}, Stacked: []string{id},
				Mappings:  []guest.Mapping{{Volume: id, UUID: id, Name: "crypt", KeyFile: "/key", Options: "luks"}},
				UnitFiles: []guest.UnitFile{{Volume: id, Path: "/etc/systemd/system/a.mount", Content: "[Mount]\nWhere=" + path}},
			}
		}
		saved = saved.Merge(update, nil)
	}
	return saved
}

func TestSavedMountsSurviveTheirTags(t *testing.T) {
	t.Parallel()
	random, previous := rand.New(rand.NewPCG(1, 2)), cloud.Tags{}
	for range 50 {
		saved := newRandomSavedMounts(random)
		tags := saved.EncodeTags()
		for _, value := range tags {
			require.Regexp(t, fmt.Sprintf(`^[\w.-]{1,%d}$`, cloud.MaxTagLength), value)
		}
		overwritten := maps.Clone(previous)
		maps.Copy(overwritten, tags)
		require.Equal(t, saved, plan.ReadSavedMounts(cloud.Server{Tags: overwritten}), "the surplus parts of a longer record are ignored")

		removedIDs := saved.Volumes[:1]
		restored := saved.Merge(plan.SavedMounts{}, removedIDs).Merge(saved.SelectVolumes(removedIDs), nil)
		require.Equal(t, tags, restored.EncodeTags(), "a rollback restores the same tags")

		last := saved.Volumes[len(saved.Volumes)-1]
		changed := saved.Merge(plan.SavedMounts{Volumes: []string{last}, Mounts: []guest.NewMount{{Volume: last, Path: "/other"}}}, nil)
		require.NotEqual(t, tags[plan.MountsTag+"-0"], changed.EncodeTags()[plan.MountsTag+"-0"], "the ledger tracks only the first tag")

		previous = maps.Clone(tags)
		delete(tags, fmt.Sprint(plan.MountsTag, "-", random.IntN(len(tags))))
		require.Zero(t, plan.ReadSavedMounts(cloud.Server{Tags: tags}), "a record that lacks a part is ignored")
	}
}

// The fixture stands for tags on users' servers, so it must never be rewritten.
func TestStoredSavedMountsAreRead(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("testdata/saved-mounts.json")
	require.NoError(t, err)
	var server cloud.Server
	require.NoError(t, json.Unmarshal(text, &server.Tags))

	assert.Equal(t, plan.SavedMounts{
		Volumes: []string{"vol-data", "vol-logs", "vol-unused"},
		Mounts:  []guest.NewMount{{Volume: "vol-logs", Path: "/my logs", ReadOnly: true}},
		Layout: guest.Layout{
			Signatures: map[string][]string{"vol-data": {"0b5f1c1e-outer"}}, Stacked: []string{"vol-data"},
			Mappings: []guest.Mapping{{Volume: "vol-data", UUID: "0b5f1c1e-outer", Name: "crypt", KeyFile: "/etc/data.key", Options: "luks"}},
			Entries: []guest.Entry{{
				Volume: "vol-data", Source: "UUID=7d2a94c3-inner", Target: "/data", Type: "xfs", Options: "noatime", Pass: "2", Line: "/dev/mapper/crypt /data xfs noatime 0 2",
			}},
		},
	}, plan.ReadSavedMounts(server))
}

func TestSavedMountsKeepNothingOfOneMomentOrRequest(t *testing.T) {
	t.Parallel()
	serviceBind := guest.Entry{Volume: "a", Source: "/a/x", Target: "/run/container", Type: "none", Options: "bind"}
	observed := plan.SavedMounts{
		Volumes: []string{"a", "b", "unused"},
		Layout: guest.Layout{
			Entries: []guest.Entry{newEntry("a", "/a"), serviceBind}, Signatures: map[string][]string{"a": {"1"}, "unused": {"2"}},
			Stopped: []string{"db"}, Dependents: []string{"app"},
		},
		Mounts: []guest.NewMount{{Volume: "b", Path: "/b", FormatIfBlank: "xfs", NeverAttached: true}},
	}
	expected := plan.SavedMounts{
		Volumes: observed.Volumes, Mounts: []guest.NewMount{{Volume: "b", Path: "/b"}},
		Layout: guest.Layout{Entries: []guest.Entry{newEntry("a", "/a")}, Signatures: map[string][]string{"a": {"1"}}},
	}
	assert.Equal(t, expected, plan.SavedMounts{}.Merge(observed, nil))
	assert.Equal(t, expected, plan.ReadSavedMounts(cloud.Server{Tags: observed.EncodeTags()}), "someone else may have written the tags")
}

func TestAMergeOrdersNestedMounts(t *testing.T) {
	t.Parallel()
	recursiveBind := guest.Entry{Volume: "b", Source: "/data", Target: "/srv", Type: "none", Options: "rbind", Pass: "0"}
	merged := newSavedMounts(newEntry("a", "/data/wal"), newEntry("c", "/data/logs")).Merge(newSavedMounts(newEntry("b", "/data"), recursiveBind), nil)
	assert.Equal(t, []string{"b:/data", "a:/data/wal", "c:/data/logs", "b:/srv"}, listMountPaths(merged))
}

func TestOverride(t *testing.T) {
	t.Parallel()
	saved := newSavedMounts(newEntry("plain", "/plain"), newEntry("two", "/first"), newEntry("two", "/second"))
	saved = saved.Merge(plan.SavedMounts{Volumes: []string{"path"}, Mounts: []guest.NewMount{{Volume: "path", Path: "/path"}}}, nil)
	unchanged := listMountPaths(saved)
	for name, c := range map[string]struct {
		requested []guest.NewMount
		expected  []string
		message   string
	}{
		"an equal path":       {requested: []guest.NewMount{{Volume: "two", Path: "/second"}}, expected: unchanged},
		"no path":             {requested: []guest.NewMount{{Volume: "new"}, {Volume: "plain"}}, expected: unchanged},
		"an unknown volume":   {requested: []guest.NewMount{{Volume: "new", Path: "/new"}}, expected: append(slices.Clone(unchanged), "new:/new")},
		"several filesystems": {requested: []guest.NewMount{{Volume: "two", Path: "/new"}}, message: "volume two is used for /first, /second"},
		"an occupied path":    {requested: []guest.NewMount{{Volume: "new", Path: "/plain"}}, message: "volumes new and plain would both be mounted at /plain"},
		"exchanged paths": {
			requested: []guest.NewMount{{Volume: "plain", Path: "/path"}, {Volume: "path", Path: "/plain"}},
			expected:  []string{"two:/first", "two:/second", "plain:/path", "path:/plain"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := saved.Override(c.requested)
			require.Equal(t, unchanged, listMountPaths(saved))
			if c.message != "" {
				assert.Equal(t, fault.Invalid, fault.CodeOf(err))
				assert.ErrorContains(t, err, c.message)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.expected, listMountPaths(result))
			assert.Contains(t, result.Volumes, c.requested[0].Volume)
			assert.Equal(t, []string{"noatime", "noatime", "noatime"}, cloud.MapSlice(result.Layout.Entries, func(e guest.Entry) string { return e.Options }))
		})
	}
}

func TestIsCurrent(t *testing.T) {
	t.Parallel()
	withOptions := func(target, options string) guest.Entry {
		entry := newEntry("v", target)
		entry.Options = options
		return entry
	}
	described := newSavedMounts(newEntry("v", "/data"))
	byPath := plan.SavedMounts{Volumes: []string{"v"}, Mounts: []guest.NewMount{{Volume: "v", Path: "/data"}}}
	for name, c := range map[string]struct {
		saved     plan.SavedMounts
		inspected []guest.Entry
		expected  bool
	}{
		"nofail was added":          {described, []guest.Entry{withOptions("/data", "noatime,nofail"), newEntry("other", "/other")}, true},
		"other options":             {described, []guest.Entry{withOptions("/data", "ro")}, false},
		"another path":              {described, []guest.Entry{newEntry("v", "/srv")}, false},
		"unmounted":                 {described, nil, false},
		"by path":                   {byPath, []guest.Entry{withOptions("/data", "defaults,nofail")}, true},
		"by path, with options now": {byPath, []guest.Entry{newEntry("v", "/data")}, false},
		"unused":                    {plan.SavedMounts{Volumes: []string{"v"}}, nil, true},
		"unknown":                   {plan.SavedMounts{}, nil, false},
	} {
		assert.Equal(t, c.expected, c.saved.IsCurrent("v", guest.Layout{Entries: c.inspected}), name)
	}
}

func TestComputeEdit(t *testing.T) {
	t.Parallel()
	short := newSavedMounts(newEntry("a", "/a"))
	long := short.Merge(newSavedMounts(newEntry("b", fmt.Sprintf("/%x/%x", sha256.Sum256([]byte("1")), sha256.Sum256([]byte("2"))))), nil)
	keys := []string{plan.MountsTag + "-0", plan.MountsTag + "-1"}
	require.ElementsMatch(t, keys, slices.Collect(maps.Keys(long.EncodeTags())))
	computeEdit := func(present cloud.Tags, action plan.SaveMounts) string {
		return fmt.Sprint(action.ComputeEdit(cloud.Server{State: cloud.Running, Tags: present}))
	}
	for name, c := range map[string]struct {
		present  cloud.Tags
		action   plan.SaveMounts
		expected plan.MountsEdit
	}{
		"current":         {long.EncodeTags(), plan.SaveMounts{Update: short}, plan.MountsEdit{}},
		"a new volume":    {short.EncodeTags(), plan.SaveMounts{Update: long.SelectVolumes([]string{"b"})}, plan.MountsEdit{Set: long.EncodeTags()}},
		"a shorter one":   {long.EncodeTags(), plan.SaveMounts{RemovedVolumes: []string{"b"}}, plan.MountsEdit{Set: short.EncodeTags(), Remove: keys[1:], OutdatedKeys: keys}},
		"an empty one":    {long.EncodeTags(), plan.SaveMounts{RemovedVolumes: []string{"a", "b"}}, plan.MountsEdit{Remove: keys, OutdatedKeys: keys}},
		"a leftover part": {cloud.Tags{keys[1]: "x"}, plan.SaveMounts{RemovedVolumes: []string{"a"}}, plan.MountsEdit{Remove: keys[1:]}},
	} {
		assert.Equal(t, fmt.Sprint(c.expected), computeEdit(c.present, c.action), name)
	}
}

func TestForSaveMounts(t *testing.T) {
	t.Parallel()
	type request = *api.SaveMountsRequest
	type observation = *plan.Observation
	restore := []string{"restore the saved mounts of a"}
	for name, c := range map[string]planCase[request, observation]{
		"no record": {adjust: func(request, observation) {}, steps: []string{"save the mounts of v in the tags of a", commit}, rollback: restore},
		"current": {
			adjust: func(_ request, o observation) {
				o.Server.Tags = newSavedMounts(mountedAtData.Layout.Entries...).EncodeTags()
			}, steps: []string{commit},
		},
		"a volume has left": {
			adjust: func(_ request, o observation) {
				o.Volumes, o.Server.Tags = nil, newSavedMounts(newEntry("v", "/data")).EncodeTags()
			},
			steps: []string{"remove the saved mounts of v from the tags of a", commit}, rollback: restore,
		},
		"stopped":    {adjust: func(_ request, o observation) { o.Server.State = cloud.Stopped }, code: fault.Conflict},
		"no channel": {adjust: func(_ request, o observation) { o.NoChannel = "none" }, code: fault.Invalid},
	} {
		t.Run(name, func(t *testing.T) {
			r, o := &api.SaveMountsRequest{}, observeServer("a", true)
			c.adjust(r, &o)
			p, err := runPlanner(plan.ForSaveMounts, r, &o, mountedAtData)
			c.assertPlan(t, p, err)
		})
	}
}

func TestOnlyADetachOfARecordedVolumeUpdatesTheRecord(t *testing.T) {
	t.Parallel()
	for recordedID, expected := range map[string]bool{"v": true, "other": false} {
		o := observeServer("a", true)
		o.Capabilities, o.Server.Tags = append(slices.Clone(o.Capabilities), cloud.CanPreflight), newSavedMounts(newEntry(recordedID, "/data")).EncodeTags()

		p, err := runPlanner(plan.ForDetach, &api.DetachRequest{}, &o, mountedAtData)

		require.NoError(t, err)
		assert.Equal(t, expected, hasStep[plan.SaveMounts](p))
		assert.NotContains(t, cloud.MapSlice(p.Preflight.Calls, func(c cloud.Call) cloud.Method { return c.Method }), cloud.SetTags)
	}
}

func TestAMoveMountsAtTheRequestedPath(t *testing.T) {
	t.Parallel()
	inspected := guest.Response{Layout: guest.Layout{Entries: []guest.Entry{newEntry("v", "/data")}, Stopped: []string{"db"}}}
	retargeted := guest.Layout{Entries: []guest.Entry{newEntry("v", "/srv")}}
	byPath := []guest.NewMount{{Volume: "v", Path: "/srv"}}
	for name, c := range map[string]struct {
		adjust   func(*plan.MoveObservation)
		reply    guest.Response
		expected guest.Request
		code     fault.Code
	}{
		"mounted":     {adjust: func(*plan.MoveObservation) {}, reply: inspected, expected: guest.Request{Layout: guest.Layout{Entries: retargeted.Entries, Stopped: []string{"db"}}}},
		"not mounted": {adjust: func(*plan.MoveObservation) {}, expected: guest.Request{Mounts: byPath}},
		"no channel":  {adjust: func(o *plan.MoveObservation) { o.NoChannel = "none" }, expected: guest.Request{Mounts: byPath}},
		"no channel, but saved mounts": {
			adjust: func(o *plan.MoveObservation) {
				o.NoChannel, o.Server.Tags = "none", newSavedMounts(newEntry("v", "/data")).EncodeTags()
			},
			expected: guest.Request{Layout: retargeted},
		},
		"a target with no channel": {adjust: func(o *plan.MoveObservation) { o.Target.NoChannel = "none" }, reply: inspected, code: fault.Invalid},
	} {
		t.Run(name, func(t *testing.T) {
			o := &plan.MoveObservation{Observation: observeServer("a", true), Target: plan.AttachObservation{Observation: observeServer("b", false)}}
			c.adjust(o)

			p, err := runPlanner(plan.ForMove, &api.MoveRequest{AllowStop: true, Volumes: []*api.VolumeRef{{Id: "v", Mount: "/srv"}}}, o, c.reply)

			require.Equal(t, c.code, fault.CodeOf(err), "%v", err)
			assert.Equal(t, c.expected, findAction[plan.MountVolumes](p).Request)
		})
	}
}
