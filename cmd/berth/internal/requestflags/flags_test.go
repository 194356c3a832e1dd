package requestflags

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/berth/berth/api"
)

// testCommand parses command lines for one type of request.
type testCommand struct {
	messageType protoreflect.MessageType
	schema      *protoregistry.Files
	options     Options
}

func (c testCommand) registerFlags() (*pflag.FlagSet, *Binding) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return flags, registerWithSchema(flags, c.messageType.New().Interface(), c.options, c.schema)
}

// buildRequest returns the request that results from a file's text and a command line.
func (c testCommand) buildRequest(fileText string, args ...string) (proto.Message, error) {
	flags, binding := c.registerFlags()
	if err := flags.Parse(append([]string{"--file=-"}, args...)); err != nil {
		return nil, err
	}
	return binding.request, binding.FillRequest(flags.Args(), strings.NewReader(fileText))
}

func (c testCommand) assertRequest(t *testing.T, expectedJSON, fileText string, args ...string) {
	t.Helper()
	expected := c.messageType.New().Interface()
	require.NoError(t, protojson.Unmarshal([]byte(expectedJSON), expected), expectedJSON)
	actual, err := c.buildRequest(fileText, args...)
	require.NoError(t, err, "file %s with %q", fileText, args)
	assert.True(t, proto.Equal(expected, actual), "file %s with %q:\nexpected %v\nactual   %v", fileText, args, expected, actual)
}

func newTestCommand(request proto.Message, argumentKey protoreflect.Name) testCommand {
	return testCommand{request.ProtoReflect().Type(), loadSchema(), Options{ArgumentKey: argumentKey}}
}

// sample is one value, as a flag and as JSON.
type sample struct{ text, json string }

// getSamples returns two values of field's type that are not zero, and then the zero.
func getSamples(field protoreflect.FieldDescriptor) [3]sample {
	switch field.Kind() {
	case protoreflect.BoolKind:
		return [3]sample{{"true", "true"}, {"true", "true"}, {"false", "false"}}
	case protoreflect.StringKind:
		return [3]sample{{"a", `"a"`}, {"b", `"b"`}, {"", `""`}}
	case protoreflect.BytesKind:
		return [3]sample{{"a", `"YQ=="`}, {"b", `"Yg=="`}, {"", `""`}}
	case protoreflect.EnumKind:
		getValue := func(index int) sample {
			name := string(field.Enum().Values().Get(index).Name())
			return sample{strings.ToLower(name), `"` + name + `"`}
		}
		return [3]sample{getValue(1), getValue(field.Enum().Values().Len() - 1), getValue(0)}
	case protoreflect.MessageKind:
		const first, second = "2030-01-01T00:00:00Z", "2031-01-01T00:00:00Z"
		return [3]sample{{first, `"` + first + `"`}, {second, `"` + second + `"`}, {"", "null"}}
	}
	return [3]sample{{"2", "2"}, {"3", "3"}, {"0", "0"}}
}

// forEachField calls visit for each field of message, but descends into a singular message of the same file.
func forEachField(message protoreflect.MessageDescriptor, path []string, visit func(path []string, field protoreflect.FieldDescriptor)) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		fieldPath := append(slices.Clone(path), string(field.Name()))
		if nested := field.Message(); nested != nil && nested.ParentFile() == message.ParentFile() && field.Cardinality() != protoreflect.Repeated {
			forEachField(nested, fieldPath, visit)
		} else {
			visit(fieldPath, field)
		}
	}
}

func toFlagName(name string) string { return strings.ReplaceAll(name, "_", "-") }

// nestJSON returns the JSON object that has value at path.
func nestJSON(path []string, value string) string {
	for _, name := range slices.Backward(path) {
		value = fmt.Sprintf("{%q: %s}", name, value)
	}
	return value
}

// assertEveryKeyIsAFlag checks that each key of the request has help text, and can be set, replaced and cleared over a file.
func (c testCommand) assertEveryKeyIsAFlag(t *testing.T) {
	t.Helper()
	flags, _ := c.registerFlags()
	forEachField(c.messageType.Descriptor(), nil, func(path []string, field protoreflect.FieldDescriptor) {
		t.Run(strings.Join(path, "."), func(t *testing.T) {
			flag := flags.Lookup(toFlagName(strings.Join(path, ".")))
			if flag == nil {
				flag = flags.Lookup(toFlagName(string(field.Name())))
			}
			require.NotNil(t, flag)
			assert.NotRegexp(t, `(?m)^$|^;|: $`, flag.Usage, "each field needs a comment in berth.proto")
			assertValue := func(expected, inFile string, values ...string) {
				t.Helper()
				var args []string
				for _, value := range values {
					args = append(args, "--"+flag.Name+"="+value)
				}
				c.assertRequest(t, nestJSON(path, expected), nestJSON(path, inFile), args...)
			}
			switch {
			case field.IsMap():
				s := getSamples(field.MapValue())
				inFile := fmt.Sprintf(`{"x": %s, "y": %[1]s}`, s[0].json)
				assertValue(inFile, inFile)
				assertValue(fmt.Sprintf(`{"x": %s, "y": %s, "z": %s}`, s[0].json, s[2].json, s[1].json), inFile, "y="+s[2].text+",z="+s[1].text)
				assertValue("{}", inFile, "")
			case field.IsList() && field.Message() != nil:
				assertEveryItemKeyCanBeSet(field, assertValue)
			case field.IsList():
				s := getSamples(field)
				inFile := "[" + s[0].json + "]"
				assertValue(inFile, inFile)
				assertValue(fmt.Sprintf("[%s, %s, %[1]s]", s[0].json, s[1].json), inFile, s[1].text+","+s[0].text)
				assertValue("[]", inFile, "")
			default:
				s := getSamples(field)
				assertValue(s[0].json, s[0].json)
				assertValue(s[0].json, "null", s[0].text)
				assertValue(s[1].json, s[2].json, s[1].text)
				assertValue(s[1].json, s[0].json, s[1].text)
				assertValue(s[2].json, s[0].json, s[2].text)
				assertValue(s[2].json, s[0].json, s[1].text, s[2].text)
			}
		})
	})
}

func assertEveryItemKeyCanBeSet(list protoreflect.FieldDescriptor, assertValue func(expected, inFile string, values ...string)) {
	item := list.Message()
	hasID := item.Fields().ByName("id") != nil
	forEachField(item, nil, func(path []string, field protoreflect.FieldDescriptor) {
		s, name := getSamples(field), string(field.Name())
		prefix, formatItem := toFlagName(name)+"=", func(value sample) string { return nestJSON(path, value.json) }
		switch {
		case name == "id":
			prefix = ""
		case slices.Contains(idOnlyLists, list.FullName()):
			return
		case hasID:
			prefix, formatItem = "v,"+prefix, func(value sample) string { return fmt.Sprintf(`{"id": "v", %q: %s}`, name, value.json) }
		}
		first, second := formatItem(s[0]), formatItem(s[1])
		inFile := "[" + first + "]"
		assertValue(inFile, inFile)
		assertValue(inFile, "[]", prefix+s[0].text)
		assertValue("[]", inFile, "")
		assertValue("["+second+"]", inFile, "", prefix+s[1].text)
		if hasID && name != "id" {
			// The ID selects the file's item.
			assertValue("["+second+"]", inFile, prefix+s[1].text)
			assertValue("["+formatItem(s[2])+"]", inFile, prefix+s[2].text)
		} else {
			assertValue("["+first+", "+second+"]", inFile, prefix+s[1].text)
		}
	})
}

func TestEveryKeyOfEveryRequestCanBeSetByFlagOverAFile(t *testing.T) {
	t.Parallel()
	methods := api.File_berth_proto.Services().ByName("Berth").Methods()
	for i := range methods.Len() {
		messageType, err := protoregistry.GlobalTypes.FindMessageByName(methods.Get(i).Input().FullName())
		require.NoError(t, err)
		t.Run(string(methods.Get(i).Name()), testCommand{messageType: messageType, schema: loadSchema()}.assertEveryKeyIsAFlag)
	}
}

func readEmbeddedFile(t *testing.T) *descriptorpb.FileDescriptorProto {
	t.Helper()
	var set descriptorpb.FileDescriptorSet
	require.NoError(t, proto.Unmarshal(schemaBytes, &set))
	return set.GetFile()[0]
}

// addField adds a field with a comment to a message of file, as an edit of berth.proto and `make generate` would.
func addField(t *testing.T, file *descriptorpb.FileDescriptorProto, messageName, fieldJSON, comment string) {
	t.Helper()
	index := slices.IndexFunc(file.GetMessageType(), func(m *descriptorpb.DescriptorProto) bool { return m.GetName() == messageName })
	message, field := file.GetMessageType()[index], &descriptorpb.FieldDescriptorProto{}
	require.NoError(t, protojson.Unmarshal([]byte(fieldJSON), field))
	field.Number = new(int32(1000 + len(message.GetField())))
	// These are the field numbers of FileDescriptorProto.message_type and DescriptorProto.field.
	const messagesTag, fieldsTag = 4, 2
	file.SourceCodeInfo.Location = append(file.SourceCodeInfo.Location, &descriptorpb.SourceCodeInfo_Location{
		Path: []int32{messagesTag, int32(index), fieldsTag, int32(len(message.GetField()))}, Span: []int32{0, 0, 0}, LeadingComments: &comment,
	})
	message.Field = append(message.Field, field)
}

func TestANewKeyNeedsNoFurtherCode(t *testing.T) {
	t.Parallel()
	file := readEmbeddedFile(t)
	addField(t, file, "RolloutRequest", `{"name": "max_surge", "type": "TYPE_INT64"}`, " How many `extra` servers\n may run.\n")
	addField(t, file, "RolloutRequest", `{"name": "begin_at", "type": "TYPE_MESSAGE", "typeName": ".google.protobuf.Timestamp"}`, " When to start.\n")
	addField(t, file, "ReplaceInstanceRequest", `{"name": "tolerate", "type": "TYPE_STRING", "label": "LABEL_REPEATED"}`, " IDs of losses to allow.\n")
	addField(t, file, "HealthCheck", `{"name": "retry_count", "type": "TYPE_UINT32"}`, " How often to retry.\n")
	file.EnumType = append(file.EnumType, &descriptorpb.EnumDescriptorProto{Name: new("Order"), Value: []*descriptorpb.EnumValueDescriptorProto{
		{Name: new("ANY"), Number: new(int32(0))}, {Name: new("NAME"), Number: new(int32(1))}, {Name: new("AGE"), Number: new(int32(2))},
	}})
	addField(t, file, "RolloutRequest", `{"name": "order", "type": "TYPE_ENUM", "typeName": ".berth.v1.Order"}`, " The order.\n")
	for _, kind := range []string{"BOOL", "BYTES", "DOUBLE", "FLOAT", "SINT32", "FIXED64"} {
		addField(t, file, "RolloutRequest", fmt.Sprintf(`{"name": "new_%s", "type": "TYPE_%s"}`, strings.ToLower(kind), kind), " A new key.\n")
	}
	schema, err := buildSchema(file)
	require.NoError(t, err)
	rollout, err := schema.FindDescriptorByName("berth.v1.RolloutRequest")
	require.NoError(t, err)
	command := testCommand{messageType: dynamicpb.NewMessageType(rollout.(protoreflect.MessageDescriptor)), schema: schema}

	flags, _ := command.registerFlags()
	help := flags.FlagUsages()
	assert.Regexp(t, `--max-surge int +how many 'extra' servers may run\n`, help)
	assert.Regexp(t, `--new-bool\[=true\|false\] +a new key\n`, help)
	assert.Regexp(t, `--begin-at timestamp +when to start\n`, help)
	assert.Regexp(t, `--tolerate strings +IDs of losses to allow\n`, help)
	assert.Regexp(t, `\n +retry-count: how often to retry\n`, help)
	command.assertRequest(t,
		`{"max_surge": 4, "begin_at": "2030-01-01T00:00:00Z", "replace": {"tolerate": ["a", "b"], "health": [{"tcp": "1", "retry_count": 2}]}}`,
		"max_surge: 3\nbegin_at: 2030-01-01T00:00:00Z\nreplace: {tolerate: [a]}",
		"--max-surge=4", "--tolerate=b", "--health=tcp=1,retry-count=2")
	command.assertEveryKeyIsAFlag(t)

	_, err = command.buildRequest("{}", "--order=size")
	require.ErrorContains(t, err, `--order: expected one of ANY, NAME, AGE, got "size"`)
	_, err = command.buildRequest("{}", "--begin-at=noon")
	require.ErrorContains(t, err, "--begin-at: expected a time such as 2030-01-31T22:00:00Z")
}

func TestTheEmbeddedSchemaIsUpToDate(t *testing.T) {
	t.Parallel()
	const remediation = "run `make generate`"
	file := readEmbeddedFile(t)
	source, err := os.ReadFile("../../../../api/berth.proto")
	require.NoError(t, err)
	// A span starts with its line's index, and a field's comment ends on the line before that.
	lines := strings.Split(string(source), "\n")
	for _, location := range file.GetSourceCodeInfo().GetLocation() {
		if location.LeadingComments == nil {
			continue
		}
		var comment string
		for i := min(int(location.GetSpan()[0]), len(lines)) - 1; i >= 0 && strings.HasPrefix(strings.TrimSpace(lines[i]), "//"); i-- {
			comment = strings.TrimPrefix(strings.TrimSpace(lines[i]), "//") + "\n" + comment
		}
		require.Equal(t, comment, location.GetLeadingComments(), remediation)
	}
	file.SourceCodeInfo = nil
	assert.True(t, proto.Equal(protodesc.ToFileDescriptorProto(api.File_berth_proto), file), remediation)
}

func TestCommandLineSyntax(t *testing.T) {
	t.Parallel()
	attach, detach := newTestCommand(&api.AttachRequest{}, "volumes"), newTestCommand(&api.DetachRequest{}, "volumes")
	destroy, rollout := newTestCommand(&api.DestroyRequest{}, ""), newTestCommand(&api.RolloutRequest{}, "")
	for name, c := range map[string]struct {
		command            testCommand
		fileText, expected string
		args               []string
	}{
		"a volume's keys": {
			attach, "{}", `{"volumes": [{"id": "vol-1", "device": "/dev/sdf", "read_only": true, "mount": "/a,b"}]}`,
			[]string{`vol-1, Device = /dev/sdf,read_only,"mount=/a,b"`},
		},
		"an ID with an equals sign":  {attach, "{}", `{"volumes": [{"id": "mount=a"}]}`, []string{"mount=a"}},
		"a switch takes no argument": {attach, "{}", `{"dry_run": true, "volumes": [{"id": "false"}]}`, []string{"--dry-run", "false"}},
		"an argument overrides the file's item": {
			attach, "volumes: [{id: a, read_only: true, mount: /a, device: d}, {id: b}]", `{"volumes": [{"id": "a", "device": "d"}, {"id": "b"}, {"id": "c"}]}`,
			[]string{"a,read-only=false,mount=", "c"},
		},
		"a duplicate argument is left for validation": {detach, "volumes: [{id: a}]", `{"volumes": [{"id": "a"}, {"id": "a"}]}`, []string{"a", "a"}},
		"an argument that is only an ID is literal":   {detach, "{}", `{"volumes": [{"id": "a,\"b"}]}`, []string{`a,"b`}},
		"an empty argument clears nothing":            {detach, "volumes: [{id: a}]", `{"volumes": [{"id": "a"}, {}]}`, []string{""}},
		"a flag lists IDs": {
			destroy, "{}", `{"delete_volumes": [{"id": "a"}, {"id": "b,c"}, {"id": "d=e"}]}`, []string{`--delete-volumes=a,"b,c"`, "--delete-volumes", "d=e"},
		},
		"an empty flag clears only the file's list": {detach, "services: [a]", `{"services": ["b"]}`, []string{"--services=b", "--services="}},
		"other keys stay": {
			detach, `{allow_stop: true, force: true, volumes: [{id: a}], services: [db]}`,
			`{"force": true, "volumes": [{"id": "a"}, {"id": "b"}], "services": ["db", "app"]}`, []string{"b", "--allow-stop=false", "--services=app"},
		},
		"other nested keys stay": {
			rollout, `{canary: 2, selector: {a: x, b: y}, replace: {discard_local_disks: true, keep_old: true, image: i}}`,
			`{"canary": 2, "selector": {"a": "x", "b": "z"}, "replace": {"image": "i"}}`, []string{"--discard-local-disks=false", "--keep-old=false", "--selector=b=z"},
		},
		"a check's path has a query": {
			rollout, "{}", `{"replace": {"health": [{"http": "80/?a=\"b\"", "timeout": "1m"}, {"tcp": "22"}]}}`, []string{`--health=http=80/?a="b",timeout=1m`, "--health=TCP=22"},
		},
	} {
		t.Run(name, func(t *testing.T) { c.command.assertRequest(t, c.expected, c.fileText, c.args...) })
	}
}

func TestAnErrorNamesTheFlagAndTheCause(t *testing.T) {
	t.Parallel()
	attach, rollout := newTestCommand(&api.AttachRequest{}, "volumes"), newTestCommand(&api.RolloutRequest{}, "")
	for _, c := range []struct {
		command       testCommand
		arg, expected string
	}{
		{attach, "a,b", `invalid argument "a,b": unknown key "b": the keys are device, read-only, mount, format-if-blank; separate volumes with spaces`},
		{attach, "--volumes=a,b", `for --volumes: unknown key "b": the keys are device, read-only, mount, format-if-blank; repeat the flag for each item`},
		{attach, "a,read-only=maybe", `read-only: expected true or false, got "maybe"`},
		{attach, "a,mount=", "mount has no value"},
		{attach, "a,mount", "mount has no value"},
		{attach, "a,mount=/a,mount=/b", "mount is given twice"},
		{attach, `a,"mount=/a`, "not one line of CSV"},
		{attach, "--dry-run=maybe", "for --dry-run: expected true or false"},
		{attach, "--dry-run=", "for --dry-run: expected true or false"},
		{attach, "--server=\xff", "for --server: expected text in UTF-8"},
		{attach, "--file=" + t.TempDir() + "/absent", "/absent: no such file"},
		{rollout, "--canary=one", `for --canary: expected a whole number, got "one"`},
		{rollout, "--canary=", "for --canary: expected a whole number"},
		{rollout, "--canary=4294967297", "out of range"},
		{rollout, "--selector=a=1,a=2", `for --selector: "a" is given twice`},
		{rollout, `--servers="a`, "for --servers: it is not one line of CSV"},
		{rollout, "--health=port=1", `for --health: unknown key "port": the keys are http, tcp, name, timeout`},
	} {
		_, err := c.command.buildRequest("{}", c.arg)
		assert.ErrorContains(t, err, c.expected, c.arg)
	}
}

func TestAnEmptyListOfNamesNeedsNoFile(t *testing.T) {
	t.Parallel()
	flags, binding := newTestCommand(&api.DestroyRequest{}, "").registerFlags()
	require.NoError(t, flags.Parse([]string{"--services=", "--delete-volumes="}))
	require.NoError(t, binding.FillRequest(nil, nil))
	assert.Zero(t, proto.Size(binding.request))
}

func FuzzVolumeArgument(f *testing.F) {
	f.Add(`vol-1,device=/dev/sdf,read-only,"mount=/a,b"`)
	f.Add("\n")
	f.Fuzz(func(t *testing.T, arg string) {
		request, err := newTestCommand(&api.AttachRequest{}, "volumes").buildRequest("{}", "--", arg)
		if err != nil {
			require.ErrorContains(t, err, "invalid argument")
			return
		}
		require.Len(t, request.(*api.AttachRequest).GetVolumes(), 1)
		encoded, err := api.Marshal(request)
		require.NoError(t, err)
		require.True(t, json.Valid(encoded))
	})
}
