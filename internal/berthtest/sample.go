package berthtest

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The environment variables that configure a Sample.
const (
	samplePercentVariable = "BERTH_SAMPLE_PERCENT"
	sampleSeedVariable    = "BERTH_SAMPLE_SEED"
)

const fullPercent = 100

// Sample selects a reproducible fraction of a suite's trials.
type Sample struct {
	percent uint64
	seed    string
}

// LoadSample reads the percentage, by default 100, and the seed, by default the commit. For a fraction, it prints both.
func LoadSample(t *testing.T) Sample {
	t.Helper()
	percent, err := strconv.ParseUint(cmp.Or(os.Getenv(samplePercentVariable), "100"), 10, 64)
	require.True(t, err == nil && percent >= 1 && percent <= fullPercent, "%s must be an integer from 1 to 100", samplePercentVariable)
	sample := Sample{percent, os.Getenv(sampleSeedVariable)}
	if percent == fullPercent {
		return sample
	}
	if sample.seed == "" {
		commit, err := exec.CommandContext(t.Context(), "git", "rev-parse", "HEAD").Output()
		require.NoError(t, err, "set %s outside a Git checkout", sampleSeedVariable)
		sample.seed = strings.TrimSpace(string(commit))
	}
	fmt.Printf("%s runs the sample %s=%d %s=%s\n", t.Name(), samplePercentVariable, percent, sampleSeedVariable, sample.seed)
	return sample
}

// Includes reports whether the trial with this name is in the sample.
func (s Sample) Includes(trialName string) bool { return s.hashName(trialName)%fullPercent < s.percent }

// PickIndex returns an index below count that depends only on the seed and the name. It selects a trial that must run in any sample.
func (s Sample) PickIndex(name string, count int) int { return int(s.hashName(name) % uint64(count)) }

func (s Sample) hashName(name string) uint64 {
	hash := sha256.Sum256([]byte(s.seed + "/" + name))
	return binary.BigEndian.Uint64(hash[:])
}
