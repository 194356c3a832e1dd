// Package document reads the files that users write, each of which is one JSON or YAML document.
//
// The YAML library only parses. Its decoder expands aliases without regard to their size, compares every
// pair of keys in a map, and names Go types in its errors, so this package reads the parsed tree itself.
package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxDepth is how deeply lists and maps may be nested. No schema of berth's needs a third of it.
const maxDepth = 32

var (
	// ErrEmpty means that the text has only whitespace, comments and empty documents.
	ErrEmpty = errors.New("it is empty")
	// ErrMultiple means that the text continues after its first document.
	ErrMultiple = errors.New("it has more than one document")
)

// Parse returns the only document of text, and ignores empty documents around it. It rejects a text that is larger
// than maxBytes, or would be with its aliases expanded. Errors other than ErrEmpty may quote the text.
func Parse(text []byte, maxBytes int) (Value, error) {
	if len(text) > maxBytes {
		return Value{}, fmt.Errorf("it is larger than the limit of %d bytes", maxBytes)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return Value{}, err
	}
	if err := checkEncoding(text); err != nil {
		return Value{}, err
	}
	root, err := parseJSON(text)
	if errors.Is(err, errNotJSON) {
		root, err = parseYAML(text)
	}
	if err != nil {
		return Value{}, err
	}
	if root.ShortTag() == nullTag {
		return Value{}, ErrEmpty
	}
	budget := expansionBudget{maxBytes: maxBytes}
	return Value{node: root, line: root.Line, source: text}, budget.addNode(root, 0, 0)
}

// tagDirective matches %TAG at the start of a line, after any of the characters that YAML accepts there.
var tagDirective = regexp.MustCompile(`(?:^|[\r\n\x{85}\x{2028}\x{2029}\x{feff}])%TAG`)

// parseYAML returns the root of the one document in text that is not empty.
func parseYAML(text []byte) (root *yaml.Node, _ error) {
	// The parser copies a directive's prefix into each node that uses it, which has exhausted 1 GB with a file of 255 KiB.
	if bytes.Contains(text, []byte("%TAG")) {
		if match := tagDirective.FindIndex(text); match != nil {
			return nil, fmt.Errorf("line %d: the directive %%TAG is not supported; remove it", countLines(text[:match[1]]))
		}
	}
	loader, err := yaml.NewLoader(bytes.NewReader(text), yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(maxDepth))))
	if err != nil {
		return nil, err
	}
	for {
		var document yaml.Node
		switch err := loader.Load(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, ErrEmpty
		case errors.Is(err, io.EOF):
			return root, nil
		// The parser reports text after a complete document, if no --- precedes it, as an error of that document.
		case err != nil && root == nil && !strings.Contains(err.Error(), "<document start>"):
			return nil, describeSyntaxError(text, err)
		case err != nil:
			return nil, fmt.Errorf("%w, or other text after the end of the first: %w", ErrMultiple, describeSyntaxError(text, err))
		case document.Content[0].ShortTag() == nullTag:
		case root != nil:
			return nil, fmt.Errorf("%w, and the second begins at line %d; merge them, or give each a file of its own", ErrMultiple, document.Line)
		default:
			root = document.Content[0]
		}
	}
}

// expansionBudget measures a document as if each alias were replaced with its anchor's value, and stops at
// the limit. Any later traversal of a document that fits therefore takes time and memory in proportion to maxBytes.
type expansionBudget struct{ usedBytes, maxBytes int }

// addNode adds the size of node, which is nested at depth. If aliasLine is not 0, an alias on that line has led to node.
func (b *expansionBudget) addNode(node *yaml.Node, depth, aliasLine int) error {
	if node.Alias != nil && aliasLine == 0 {
		aliasLine = node.Line
	}
	line := max(aliasLine, node.Line)
	node = resolveAlias(node)
	// The extra byte stands for a separator, so that empty values count too.
	switch b.usedBytes += len(node.Value) + 1; {
	case b.usedBytes > b.maxBytes && aliasLine > 0:
		return fmt.Errorf("line %d: with its aliases expanded, it is larger than the limit of %d bytes", line, b.maxBytes)
	case depth > maxDepth && aliasLine > 0:
		return fmt.Errorf("line %d: an alias contains itself, or nests lists and maps more than %d deep", line, maxDepth)
	case depth > maxDepth:
		return newDepthError(line)
	}
	for _, child := range node.Content {
		if err := b.addNode(child, depth+1, aliasLine); err != nil {
			return err
		}
	}
	return nil
}

func newDepthError(line int) error {
	return fmt.Errorf("line %d: lists and maps are nested more than %d deep", line, maxDepth)
}
