package sim

import "time"

const (
	// seededReplicaCount is the number of replicas under Lag.Seeded, including the one that is always current.
	seededReplicaCount = 3
	// meanReadsPerLag is how many reads a seeded replica serves, on average, before its lag is sampled again.
	meanReadsPerLag = 20
)

// Lag is how long a change stays invisible to API reads. Mutating calls are always validated against the current state,
// and their responses report the current state.
//
// A replica shows the newest version of a row that is old enough, and that version includes all
// earlier changes to the row. Own and External are therefore upper bounds for a row that both parties change.
type Lag struct {
	// Own applies to changes made through the API, and External to those of the external actor.
	Own, External time.Duration
	// Seeded replaces the single replica that has exactly this lag with several, of which each read picks one at
	// random. One is current. The others lag by random durations of up to Own and External, which are resampled
	// periodically. Reads are then not monotonic.
	Seeded bool
}

// SetLag makes all API reads lag, until it is called with the zero Lag. ClearFaults does not reset the lag. Changes
// made while no lag was set stay visible, and AddServer and AddVolume are always visible at once.
func (c *Cloud) SetLag(lag Lag) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lag, c.replicas = lag, nil
	switch {
	case lag.Own == 0 && lag.External == 0:
	case lag.Seeded:
		c.replicas = []Lag{{}}
		for len(c.replicas) < seededReplicaCount {
			c.replicas = append(c.replicas, c.sampleLag())
		}
	default:
		c.replicas = []Lag{lag}
	}
}

// CountLaggedReads returns how many reads a replica with a lag has served.
func (c *Cloud) CountLaggedReads() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.laggedReadCount
}

// pickReplica returns the lag of the replica that serves one read.
func (c *Cloud) pickReplica() Lag {
	switch len(c.replicas) {
	case 0:
		return Lag{}
	case 1:
		return c.replicas[0]
	}
	index := c.random.IntN(len(c.replicas))
	if index > 0 && c.random.IntN(meanReadsPerLag) == 0 {
		c.replicas[index] = c.sampleLag()
	}
	return c.replicas[index]
}

func (c *Cloud) sampleLag() Lag {
	return Lag{Own: c.sampleLatency(Latency{Max: c.lag.Own}), External: c.sampleLatency(Latency{Max: c.lag.External})}
}

// getDelay returns the age at which a replica with this lag shows the row version.
func (l Lag) getDelay(written writeInfo) time.Duration {
	switch {
	case !written.lagged:
		return 0
	case written.external:
		return l.External
	default:
		return l.Own
	}
}
