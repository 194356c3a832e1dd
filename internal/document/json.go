package document

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v4"
)

var errNotJSON = errors.New("the text is not JSON")

// jsonParser builds the tree that the YAML parser would. That parser rejects or alters some valid JSON:
// the escape \/, surrogate pairs, control characters, tabs, long keys, and a line break before a colon.
type jsonParser struct {
	text    []byte
	decoder *jsontext.Decoder
	// line is the number of the line that contains offset.
	line, offset int
}

// parseJSON returns errNotJSON if text is not valid JSON, and may be YAML.
func parseJSON(text []byte) (*yaml.Node, error) {
	// Value.ListEntries reports duplicate keys, for YAML and JSON alike.
	p := jsonParser{text: text, decoder: jsontext.NewDecoder(bytes.NewReader(text), jsontext.AllowDuplicateNames(true)), line: 1}
	root, err := p.parseValue()
	if err != nil {
		return nil, err
	}
	if _, err := p.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, p.classifyError(err)
	}
	return root, nil
}

func (p *jsonParser) parseValue() (*yaml.Node, error) {
	token, err := p.decoder.ReadToken()
	if err != nil {
		return nil, p.classifyError(err)
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.advanceTo(p.decoder.InputOffset())}
	switch token.Kind() {
	case '{':
		node.Kind = yaml.MappingNode
		return node, p.parseContent(node, '}')
	case '[':
		node.Kind = yaml.SequenceNode
		return node, p.parseContent(node, ']')
	case '"':
		node.Style, node.Tag, node.Value = yaml.DoubleQuotedStyle, "!!str", token.String()
	case 'n':
		node.Tag = nullTag
	default:
		node.Value = token.String()
	}
	return node, nil
}

// parseContent adds the items of an array, or the keys and values of an object, to node.
func (p *jsonParser) parseContent(node *yaml.Node, closingKind jsontext.Kind) error {
	if p.decoder.StackDepth() > maxDepth {
		return newDepthError(p.line)
	}
	for p.decoder.PeekKind() != closingKind {
		child, err := p.parseValue()
		if err != nil {
			return err
		}
		node.Content = append(node.Content, child)
	}
	if _, err := p.decoder.ReadToken(); err != nil {
		return p.classifyError(err)
	}
	return nil
}

// advanceTo returns the number of the line that contains offset.
func (p *jsonParser) advanceTo(offset int64) int {
	end := max(p.offset, min(int(offset), len(p.text)))
	p.line += bytes.Count(p.text[p.offset:end], []byte("\n"))
	p.offset = end
	return p.line
}

// classifyError returns errNotJSON unless a comment in the style of JavaScript has caused err. YAML would
// take such a comment for part of the next key or value, so the YAML parser must not get the text.
func (p *jsonParser) classifyError(err error) error {
	syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return errNotJSON
	}
	line := p.advanceTo(syntaxErr.ByteOffset)
	if rest := p.text[p.offset:]; bytes.HasPrefix(rest, []byte("//")) || bytes.HasPrefix(rest, []byte("/*")) {
		return fmt.Errorf("%s: JSON has no comments; remove this one, or start it with # as in YAML", describeLine(getLine(p.text, line), line))
	}
	return errNotJSON
}
