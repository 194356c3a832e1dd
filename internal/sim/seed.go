package sim

import "math/rand/v2"

// ResetSeed restarts the sequence from which latencies, lags and faults are sampled, so that they do not depend on earlier calls.
// It does not affect resource IDs.
func (c *Cloud) ResetSeed(seed uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.random = rand.New(rand.NewPCG(seed, 0))
}
