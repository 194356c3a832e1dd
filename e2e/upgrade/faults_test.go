//go:build e2e

package upgrade_test

import (
	"runtime"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/sim"
)

// fault configures an environment so that its operation stops in some state. Faults are cleared at the upgrade.
type fault func(*environment)

// holdRequests blocks every call of kind op before the cloud applies it.
func holdRequests(op sim.Op) fault {
	return func(e *environment) {
		e.interceptor.updateRules(func(rules *interceptorRules) { rules.heldOp = op })
	}
}

// holdResponse lets the cloud apply the next call of kind op, and blocks its response and all later calls.
// Without the latter, a retry would read the new state and continue.
func holdResponse(op sim.Op) fault {
	return afterCall(op, func(e *environment) {
		e.interceptor.updateRules(func(rules *interceptorRules) { rules.holdsAllCalls = true })
	})
}

// afterCall injects a fault when the cloud has applied or rejected the next call of kind op, before it responds.
func afterCall(op sim.Op, inject fault) fault {
	return func(e *environment) {
		e.interceptor.updateRules(func(rules *interceptorRules) {
			rules.callbacks[op] = append(rules.callbacks[op], func() { inject(e) })
		})
	}
}

func denyOnce(op sim.Op) fault {
	return func(e *environment) { e.InjectFault(sim.Fault{Op: op, Kind: sim.Deny, Times: 1}) }
}

func denyAlways(op sim.Op) fault {
	return func(e *environment) { e.InjectFault(sim.Fault{Op: op, Kind: sim.Deny, Times: sim.Always}) }
}

// throttleReads throttles every read after the first skipCount.
func throttleReads(skipCount int) fault {
	return func(e *environment) {
		e.InjectFault(sim.Fault{Op: sim.OpRead, Kind: sim.Throttle, Skip: skipCount, Times: sim.Always})
	}
}

func failHealthChecks(e *environment) {
	e.interceptor.updateRules(func(rules *interceptorRules) { rules.failsHealthChecks = true })
}

// cancelAfter cancels the scenario's main operation during its next call of kind op.
func cancelAfter(op sim.Op) fault {
	return afterCall(op, func(e *environment) {
		assert.NoError(e.t, e.client.Operation(e.scenario.name).Cancel(e.t.Context()))
	})
}

// interceptor sees each API call and guest command of one simulated cloud.
type interceptor struct {
	mu    sync.Mutex
	rules interceptorRules
	// hookRuns are the runs of the hook and of its undo, oldest first.
	hookRuns []hookRun
}

type interceptorRules struct {
	heldOp            sim.Op
	holdsAllCalls     bool
	failsHealthChecks bool
	callbacks         map[sim.Op][]func()

	// triggered is set once a call has been held or a health check has failed.
	triggered bool
	// cleared is closed when these rules no longer apply.
	cleared chan struct{}
}

type hookRun struct {
	serverID string
	isUndo   bool
}

func (i *interceptor) updateRules(change func(*interceptorRules)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	change(&i.rules)
}

// resetRules removes all rules, and drops the connections of the calls that are held.
func (i *interceptor) resetRules() {
	i.updateRules(func(rules *interceptorRules) {
		if rules.cleared != nil {
			close(rules.cleared)
		}
		*rules = interceptorRules{callbacks: map[sim.Op][]func(){}, cleared: make(chan struct{})}
	})
}

func (i *interceptor) isTriggered() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.rules.triggered
}

func (i *interceptor) listHookRuns() []hookRun {
	i.mu.Lock()
	defer i.mu.Unlock()
	return append([]hookRun(nil), i.hookRuns...)
}

func (i *interceptor) interceptCall(call sim.Call, phase sim.Phase) {
	if phase == sim.Applied {
		var callbacks []func()
		i.updateRules(func(rules *interceptorRules) { callbacks, rules.callbacks[call.Op] = rules.callbacks[call.Op], nil })
		for _, callback := range callbacks {
			callback()
		}
	}
	var cleared chan struct{}
	i.updateRules(func(rules *interceptorRules) {
		if rules.holdsAllCalls || phase == sim.Received && call.Op == rules.heldOp {
			rules.triggered, cleared = true, rules.cleared
		}
	})
	if cleared != nil {
		<-cleared
		// Ending the handler closes the connection, so a held request is never applied late.
		runtime.Goexit()
	}
}

// runCommand reports whether a hook or a health check succeeds.
func (i *interceptor) runCommand(serverID, commandLine string) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if isUndo := strings.Contains(commandLine, hookUndoCommand); isUndo || strings.Contains(commandLine, hookCommand) {
		i.hookRuns = append(i.hookRuns, hookRun{serverID, isUndo})
		return true
	}
	i.rules.triggered = i.rules.triggered || i.rules.failsHealthChecks
	return !i.rules.failsHealthChecks
}
