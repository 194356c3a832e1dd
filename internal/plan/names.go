package plan

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
)

// Names maps the IDs of an operation's servers and volumes to the names that the user knows them by.
// Planners, drivers and activities word everything with IDs, and the names are substituted for display.
type Names map[string]string

// NewNames returns the names that a request has given, where servers is in the order of the observations. If the
// first server was given by name, the volumes that the request does not mention get their names too, unless two share one.
func NewNames(observed Observed, servers, volumes []string) Names {
	names, sides := Names{}, observed.ListObservations()
	for index, side := range sides {
		if id := side.Server.ID; id != "" && side.Replaced == "" && !strings.EqualFold(path.Base(id), path.Base(servers[index])) {
			names[id] = servers[index]
		}
	}
	for _, volume := range sides[0].Volumes {
		isGivenByName := slices.ContainsFunc(volumes, func(text string) bool { return text == volume.Name || path.Base(text) == volume.Name })
		isAmbiguous := slices.ContainsFunc(sides[0].Volumes, func(other cloud.Volume) bool { return other.Name == volume.Name && other.ID != volume.ID })
		if volume.Name != "" && !isAmbiguous && !slices.Contains(volumes, volume.ID) && (isGivenByName || names[sides[0].Server.ID] != "") {
			names[volume.ID] = cloud.SanitizeText(volume.Name)
		}
	}
	return names
}

// tokenPattern matches a command in backticks, which must keep its IDs, or a word without the punctuation around it.
var tokenPattern = regexp.MustCompile("`[^`]*`|[^\\s`,;()]*[^\\s`,;().:]")

// SubstituteIDs replaces each ID in text with its name.
func (n Names) SubstituteIDs(text string) string {
	return n.replaceIDs(text, func(_, name string) string { return name })
}

// AnnotateIDs replaces the first occurrence of each ID in text with "NAME (ID)", and later ones with the name.
func (n Names) AnnotateIDs(text string) string {
	isShown := map[string]bool{}
	return n.replaceIDs(text, func(id, name string) string {
		switch {
		case isShown[id]:
			return name
		case path.Base(id) == name:
			// The ID is the name with its zone.
			return id
		}
		isShown[id] = true
		return name + " (" + id + ")"
	})
}

func (n Names) replaceIDs(text string, format func(id, name string) string) string {
	if len(n) == 0 {
		return text
	}
	return tokenPattern.ReplaceAllStringFunc(text, func(token string) string {
		if name, isKnown := n[token]; isKnown {
			return format(token, name)
		}
		return token
	})
}

// AnnotateError returns err with its message annotated. errors.As still finds what err wraps.
func (n Names) AnnotateError(err error) error {
	if err == nil || n.AnnotateIDs(err.Error()) == err.Error() {
		return err
	}
	return &annotatedError{cause: err, message: n.AnnotateIDs(err.Error())}
}

type annotatedError struct {
	cause   error
	message string
}

func (e *annotatedError) Error() string { return e.message }

func (e *annotatedError) Unwrap() error { return e.cause }

// ApplyNames returns a copy of a planner's plan with the names in its titles and warnings.
func (p Plan) ApplyNames(names Names) Plan {
	p.Names, p.Steps, p.Warnings = names, cloud.MapSlice(p.Steps, names.applyToStep), cloud.MapSlice(p.Warnings, names.AnnotateIDs)
	return p
}

// applyToStep keeps the ID in the title of a step that retires something, because a replace gives its name to a successor.
func (n Names) applyToStep(step Step) Step {
	switch step.Kind {
	case DeleteServer{}.Kind(), KeepServer{}.Kind(), DeleteVolumes{}.Kind():
		step.Title = n.AnnotateIDs(step.Title)
	default:
		step.Title = n.SubstituteIDs(step.Title)
	}
	step.Compensations = cloud.MapSlice(step.Compensations, n.applyToStep)
	return step
}
