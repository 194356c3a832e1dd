package worker_test

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const modulePrefix = "github.com/berth/berth/"

func TestPublicPackagesExposeNoInternalType(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"api", "starter", "worker"} {
		assert.Empty(t, findInternalTypes(t, name), name)
	}
	// The activities are not meant for other programs, and show that the search finds what it should.
	assert.Contains(t, findInternalTypes(t, "activities"), modulePrefix+"internal/cloud.Driver")
}

// findInternalTypes returns each internal type that another program can reach from a package's exported names, with one path to it.
func findInternalTypes(t *testing.T, packageName string) map[string]string {
	t.Helper()
	pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		exportFile, err := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(exportFile)))
	}).Import(modulePrefix + packageName)
	require.NoError(t, err)
	search := typeSearch{isVisited: map[types.Type]bool{}, internalTypes: map[string]string{}}
	for _, name := range pkg.Scope().Names() {
		search.visitObject(pkg.Scope().Lookup(name), packageName)
	}
	return search.internalTypes
}

type typeSearch struct {
	isVisited     map[types.Type]bool
	internalTypes map[string]string
}

func (s typeSearch) visitObject(object types.Object, path string) {
	// An embedded field promotes its exported members even if it is not exported itself.
	if field, isVariable := object.(*types.Var); object.Exported() || isVariable && field.Embedded() {
		s.visitType(object.Type(), path+"."+object.Name())
	}
}

func (s typeSearch) visitType(typ types.Type, path string) {
	if typ = types.Unalias(typ); s.isVisited[typ] {
		return
	}
	s.isVisited[typ] = true
	switch typ := typ.(type) {
	case *types.Named:
		s.visitNamedType(typ, path)
	case *types.Struct:
		for field := range typ.Fields() {
			s.visitObject(field, path)
		}
	case *types.Interface:
		for method := range typ.Methods() {
			s.visitObject(method, path)
		}
	case *types.Signature:
		s.visitType(typ.Params(), path)
		s.visitType(typ.Results(), path)
	case *types.Tuple:
		for variable := range typ.Variables() {
			s.visitType(variable.Type(), path)
		}
	case *types.TypeParam:
		s.visitType(typ.Constraint(), path)
	case *types.Map:
		s.visitType(typ.Key(), path)
		s.visitType(typ.Elem(), path)
	case interface{ Elem() types.Type }:
		s.visitType(typ.Elem(), path)
	}
}

// visitNamedType does not descend into other modules. Temporal's SDK, for one, exports aliases of its own internal types.
func (s typeSearch) visitNamedType(named *types.Named, path string) {
	for argument := range named.TypeArgs().Types() {
		s.visitType(argument, path)
	}
	switch pkg := named.Obj().Pkg(); {
	case pkg == nil || !strings.HasPrefix(pkg.Path(), modulePrefix):
	case strings.Contains(pkg.Path()+"/", "/internal/"):
		s.internalTypes[named.String()] = path
	default:
		for method := range named.Methods() {
			s.visitObject(method, path)
		}
		s.visitType(named.Underlying(), path)
	}
}
