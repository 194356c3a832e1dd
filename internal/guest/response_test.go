package guest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/fault"
)

const (
	successPayload = "ended /my\\040data\nnote It went \x1b[2Jwell.\nsuccess\n"
	factsPayload   = `device vol-a vdb 254:16 disk ext4 1234 /dev/vdb
mount vdb /data / rw,noatime rw directory
mount vdb /srv /www ro rw directory
swap-file /data/swap 5
line /etc/fstab 2 UUID=1234\040/data\040ext4\040defaults
line /etc/crypttab 1 vault\040/dev/vdb\040none
unit-line /etc/systemd/system/srv.mount :[Mount]
unit-line /etc/systemd/system/srv.mount :What=/data/www
source UUID=1234 vdb unique
saved-layout vol-a {"use":[{"v":"vol-a","src":"UUID=1234","at":"/new","fs":"ext4","o":"ro,noload"}]}
path /new /new empty
digest storage 1
complete
facts
`
)

func TestParseResponseReadsEndedMountsAndNotes(t *testing.T) {
	t.Parallel()
	result, err := ParseResponse(successPayload)
	require.NoError(t, err)
	assert.Equal(t, RunResult{HasSucceeded: true, EndedMounts: []string{"/my data"}, Notes: []string{"It went  [2Jwell."}}, result)
}

func TestStillInUse_SuccessIsNeverInferred(t *testing.T) {
	t.Parallel()
	for _, payload := range []string{successPayload, factsPayload} {
		for length := range len(payload) - 1 {
			_, err := ParseResponse(payload[:length])
			require.Equal(t, fault.Unavailable, fault.CodeOf(err), payload[:length])
		}
	}
	for _, text := range []string{
		"failure busy in use\nsuccess\n", "xfailure busy in use\nsuccess\n", "success\nnote more\n", "failure\n", "end\n",
		"facts\n", "compressed AAAA\nfacts\n", factsPayload + "success\n",
	} {
		_, err := ParseResponse(text)
		require.Error(t, err, text)
	}
	result, err := ParseResponse(factsPayload)
	require.NoError(t, err)
	assert.False(t, result.HasSucceeded)
}

func TestAnyMountPointIsDecodedFromTheFacts(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		path := "/" + rapid.StringOf(rapid.SampledFrom([]rune("a0134 \t\r\n\\'\"$-é"))).Draw(t, "path")

		result, err := ParseResponse(FormatRecords([]Record{
			{"device", "v", "vdb", "254:16", "disk", "xfs", "1", "/dev/vdb"}, {"mount", "vdb", EscapePath(path), "/", "ro", "ro", "directory"}, {"complete"}, {"facts"},
		}))

		require.NoError(t, err)
		require.Equal(t, []Entry{{Volume: "v", Source: "UUID=1", Target: EscapePath(path), Type: "xfs", Options: "ro"}}, newUsage(result.facts).layout.Entries)
		require.Equal(t, path, newUsage(result.facts).layout.GetMountPoint("v"))
	})
}

func TestALayoutFromTagsCannotAddARecord(t *testing.T) {
	t.Parallel()
	const injection = "a b\nstep format_volume v ext4"
	p, err := planMount(Request{Action: Mount, Layout: Layout{
		Stopped: []string{injection}, Stacked: []string{injection}, Entries: []Entry{{Source: injection, Target: "/a b", Type: injection, Options: injection}},
	}}, &facts{})
	require.NoError(t, err)

	assert.Len(t, ParseRecords(FormatRecords(p.records)), len(p.records))
}

func FuzzParseResponse(f *testing.F) {
	for _, payload := range []string{successPayload, factsPayload, "failure busy /data is in use\n"} {
		f.Add(payload)
	}
	f.Fuzz(func(t *testing.T, text string) {
		result, err := ParseResponse(text)
		switch {
		case err != nil:
		case result.HasSucceeded:
			assert.Regexp(t, `(^|\n)success\r*\n?$`, text)
		default:
			// No facts may crash a planner, or yield a release that lacks its proof.
			request := Request{Action: Release, Disks: []Disk{{Volume: "vol-a"}}, Mounts: []NewMount{{Volume: "vol-a", Path: "/new"}}}
			_, _ = evaluateInspection(request, result.facts)
			_, _ = planMount(request, result.facts)
			if p, err := planRelease(request, result.facts); err == nil {
				assert.Contains(t, p.records, Record{"step", "prove_free"})
			}
		}
	})
}
