package requestflags

import (
	"encoding/csv"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// splitAtCommas returns at least one part. A part that starts with a double quote is read as CSV, so it can contain commas.
func splitAtCommas(text string) ([]string, error) {
	if !strings.Contains(","+text, `,"`) {
		return strings.Split(text, ","), nil
	}
	records, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	if err != nil || len(records) != 1 {
		return nil, errors.New("it is not one line of CSV; put double quotes around a part that contains a comma, and double any quote inside it")
	}
	return records[0], nil
}

// parseScalar converts text to the type of field. If that is a well-known message type, the result is stored in empty.
func parseScalar(text string, field protoreflect.FieldDescriptor, empty protoreflect.Value) (protoreflect.Value, error) {
	value, err := empty, error(nil)
	switch field.Kind() {
	case protoreflect.StringKind:
		if !utf8.ValidString(text) {
			return empty, errors.New("expected text in UTF-8")
		}
		value = protoreflect.ValueOfString(text)
	case protoreflect.BytesKind:
		value = protoreflect.ValueOfBytes([]byte(text))
	case protoreflect.BoolKind:
		var isTrue bool
		isTrue, err = strconv.ParseBool(text)
		value = protoreflect.ValueOfBool(isTrue)
	case protoreflect.EnumKind:
		value, err = parseEnum(text, field.Enum().Values())
	case protoreflect.MessageKind:
		err = protojson.Unmarshal([]byte(strconv.Quote(text)), empty.Message().Interface())
	default:
		value, err = parseNumber(text, field.Kind())
	}
	switch {
	case errors.Is(err, strconv.ErrRange):
		return empty, strconv.ErrRange
	case err != nil:
		return empty, fmt.Errorf("expected %s, got %q", describeForm(field), text)
	}
	return value, nil
}

// describeForm says what a value of field looks like, in words that need no knowledge of Go or protobuf.
func describeForm(field protoreflect.FieldDescriptor) string {
	switch field.Kind() {
	case protoreflect.BoolKind:
		return "true or false"
	case protoreflect.EnumKind:
		names := make([]string, field.Enum().Values().Len())
		for i := range names {
			names[i] = string(field.Enum().Values().Get(i).Name())
		}
		return "one of " + strings.Join(names, ", ")
	case protoreflect.MessageKind:
		if field.Message().Name() == "Timestamp" {
			return "a time such as 2030-01-31T22:00:00Z"
		}
		return "a " + describeType(field)
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return "a number"
	}
	return "a whole number"
}

func parseEnum(text string, values protoreflect.EnumValueDescriptors) (protoreflect.Value, error) {
	for i := range values.Len() {
		if strings.EqualFold(string(values.Get(i).Name()), text) {
			return protoreflect.ValueOfEnum(values.Get(i).Number()), nil
		}
	}
	return protoreflect.Value{}, strconv.ErrSyntax
}

func parseNumber(text string, kind protoreflect.Kind) (protoreflect.Value, error) {
	switch kind {
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		number, err := strconv.ParseInt(text, 0, 32)
		return protoreflect.ValueOfInt32(int32(number)), err
	case protoreflect.Int64Kind, protoreflect.Sint64Kind, protoreflect.Sfixed64Kind:
		number, err := strconv.ParseInt(text, 0, 64)
		return protoreflect.ValueOfInt64(number), err
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		number, err := strconv.ParseUint(text, 0, 32)
		return protoreflect.ValueOfUint32(uint32(number)), err
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		number, err := strconv.ParseUint(text, 0, 64)
		return protoreflect.ValueOfUint64(number), err
	case protoreflect.FloatKind:
		number, err := strconv.ParseFloat(text, 32)
		return protoreflect.ValueOfFloat32(float32(number)), err
	}
	number, err := strconv.ParseFloat(text, 64)
	return protoreflect.ValueOfFloat64(number), err
}
