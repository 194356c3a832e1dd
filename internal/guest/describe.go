package guest

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// describeLayout returns the response to an Inspect with OnlyDescribes. It refuses only a layout that could not be stored or set up again.
// Its notes say what the layout lacks, and what would stop a boot without the volumes.
func (u *usage) describeLayout() (Response, error) {
	if err := cmp.Or(u.checkDevices(), u.checkEntries()); err != nil {
		return Response{}, err
	}
	var p program
	for _, m := range u.unrestorable {
		p.addNote("%s %s, so it is not saved.", m.target, m.reason)
	}
	const consequence = "so the server would not boot without its volumes, as it must after a failover"
	for _, d := range u.listOwnedDefinitions() {
		if d.unit == "" && d.Options.isRequiredAtBoot() {
			p.addNote("The entry for %s on %s lacks nofail, %s. Add nofail to it.", d.getKey(), d.describe(), consequence)
		} else if slices.ContainsFunc(u.listDefinitionFiles(d), UnitFile.isRequirementLink) {
			p.addNote("Another unit requires %s, %s. Enable it with WantedBy= instead of RequiredBy=.", d.describe(), consequence)
		}
	}
	for _, m := range u.mappingLines {
		if u.isMappingOwned(m) && m.options.isRequiredAtBoot() {
			p.addNote("The entry for %s in %s lacks nofail, %s. Add nofail to it.", m.name, CrypttabPath, consequence)
		}
	}
	if err := u.checkBootDependencies(); err != nil {
		p.addNote("After a failover, %v.", err)
	}
	return Response{Layout: u.layout, Notes: p.notes}, nil
}

func (f UnitFile) isRequirementLink() bool { return strings.HasSuffix(path.Dir(f.Path), ".requires") }
