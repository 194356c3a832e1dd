package cloud

// Finding is a fact that a driver reports because it may prevent an operation, or make it lose something.
// Package plan decides whether it is a rejection or a warning, and words it. A driver returns an error
// instead only if a request fails, if a name does not resolve, or if it cannot build the cloud's request at all.
//
// The comment of each FindingCode names the fields that it sets. No field holds a secret.
type Finding struct {
	Code FindingCode `json:"code"`
	// Resource is the ID of the resource that the finding is about. It is empty for the server that a launch would create.
	Resource string `json:"resource,omitempty"`
	// Related is the ID or name of a second resource.
	Related    string `json:"related,omitempty"`
	ServerType string `json:"server_type,omitempty"`
	Zone       string `json:"zone,omitempty"`
	Device     string `json:"device,omitempty"`
	Address    string `json:"address,omitempty"`
	// Feature is the cloud's own term for a setting, a quota or a kind of resource, such as "termination protection".
	Feature string `json:"feature,omitempty"`
	// Reason is a cause that only this cloud has, as a clause in lower case.
	Reason string `json:"reason,omitempty"`
	// Command is the command of the cloud's own command line that removes the cause.
	Command string `json:"command,omitempty"`
	// Used is the amount that exists, Required is the amount that the request needs, and Maximum is the cloud's limit.
	Used     int `json:"used,omitempty"`
	Required int `json:"required,omitempty"`
	Maximum  int `json:"maximum,omitempty"`
}

// Limit is a numeric limit of the cloud, with the use that a request would make of it. A driver reports each limit that it
// knows, exceeded or not. Package plan turns it into a Finding with the same fields if Used+Required exceeds Maximum.
type Limit Finding

// Assessment is the part of every preview that package plan evaluates.
type Assessment struct {
	Findings []Finding `json:"findings,omitempty"`
	Limits   []Limit   `json:"limits,omitempty"`
}

// AddFindings appends to Findings.
func (a *Assessment) AddFindings(findings ...Finding) { a.Findings = append(a.Findings, findings...) }

// AddLimits appends to Limits.
func (a *Assessment) AddLimits(limits ...Limit) { a.Limits = append(a.Limits, limits...) }

// CollectFindings runs the checks in parallel, and returns their findings in the order of the checks.
func CollectFindings(checks ...func() ([]Finding, error)) ([]Finding, error) {
	return FlatMapParallel(checks, func(check func() ([]Finding, error)) ([]Finding, error) { return check() })
}

// FindingCode identifies a kind of Finding. Its values are stored in workflow histories, so they never change.
type FindingCode string
