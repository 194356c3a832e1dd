package requestflags

import (
	_ "embed" // For schemaBytes.
	"fmt"
	"strings"
	"sync"
	"unicode"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// schemaBytes is the FileDescriptorSet of api/berth.proto, which `make generate` writes.
// Unlike the descriptor in the generated Go code, it includes the comments.
//
//go:embed schema.binpb
var schemaBytes []byte

// loadSchema panics if schemaBytes is corrupt, which is a fault of the build and not of any input.
var loadSchema = sync.OnceValue(func() *protoregistry.Files {
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(schemaBytes, &set); err != nil {
		panic(err)
	}
	schema, err := buildSchema(set.GetFile()[0])
	if err != nil {
		panic(err)
	}
	return schema
})

// buildSchema resolves the imports of file against the descriptors that are linked into the program.
func buildSchema(file *descriptorpb.FileDescriptorProto) (*protoregistry.Files, error) {
	descriptor, err := protodesc.NewFile(file, protoregistry.GlobalFiles)
	if err != nil {
		return nil, err
	}
	schema := &protoregistry.Files{}
	return schema, schema.RegisterFile(descriptor)
}

// describeType returns the placeholder that follows the flag's name in the help text.
// pflag prints nothing for "bool", and "strings" for "stringSlice".
func describeType(field protoreflect.FieldDescriptor) string {
	hasKeys := len(listItemKeys(field)) > 0
	switch {
	case hasKeys && getIDField(field) != nil:
		return "ID[,KEY=VALUE...]"
	case hasKeys, field.IsMap():
		return "KEY=VALUE,..."
	case isStructured(field):
		return "stringSlice"
	case field.IsList():
		return field.Kind().String() + "Slice"
	case field.Message() != nil:
		return strings.ToLower(string(field.Message().Name()))
	}
	return field.Kind().String()
}

// describeField returns the field's help text, with one more line for each key of a list's items.
func describeField(schema *protoregistry.Files, field protoreflect.FieldDescriptor) string {
	lines := []string{getComment(schema, field)}
	for _, key := range listItemKeys(field) {
		lines = append(lines, fmt.Sprintf("  %s: %s", key.name, getComment(schema, key.field)))
	}
	if len(lines) > 1 {
		lines[0] += "; repeat the flag for each"
	}
	return strings.Join(lines, "\n")
}

// getComment returns the comment above field in the style of a flag's help: one line, with no initial capital and no final period.
func getComment(schema *protoregistry.Files, field protoreflect.FieldDescriptor) string {
	commented, err := schema.FindDescriptorByName(field.FullName())
	if err != nil {
		return ""
	}
	comment := commented.ParentFile().SourceLocations().ByDescriptor(commented).LeadingComments
	// pflag would take a word in backquotes for the placeholder.
	comment = strings.ReplaceAll(comment, "`", "'")
	text := []rune(strings.TrimSuffix(strings.Join(strings.Fields(comment), " "), "."))
	// An acronym, such as "IDs", keeps its capitals.
	if len(text) > 1 && !unicode.IsUpper(text[1]) {
		text[0] = unicode.ToLower(text[0])
	}
	return string(text)
}
