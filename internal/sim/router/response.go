package router

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
)

// Response is an HTTP response whose body has not been encoded yet. A Response with only a Status has no body.
// The router does not modify a response, so handlers may share one.
type Response struct {
	Status      int
	ContentType string
	// Header holds any further headers.
	Header    http.Header
	writeBody func(io.Writer) error
}

// NewJSONResponse returns a response with body in JSON.
func NewJSONResponse[T any](status int, body T) *Response {
	return &Response{Status: status, ContentType: "application/json", writeBody: func(w io.Writer) error {
		return json.NewEncoder(w).Encode(body)
	}}
}

// NewOKResponse returns a response with the status 200 and body in JSON.
func NewOKResponse[T any](body T) *Response { return NewJSONResponse(http.StatusOK, body) }

// NewXMLResponse returns a response whose root element has the fields of the struct body as its children.
func NewXMLResponse[T any](status int, root string, body T) *Response {
	return &Response{Status: status, ContentType: "text/xml;charset=UTF-8", writeBody: func(w io.Writer) error {
		return xml.NewEncoder(w).EncodeElement(body, xml.StartElement{Name: xml.Name{Local: root}})
	}}
}

// WrapInElement returns a copy of an XML response whose body is enclosed in a further element with this name.
func (r *Response) WrapInElement(name string) *Response {
	wrapped := *r
	wrapped.writeBody = func(w io.Writer) error {
		fmt.Fprintf(w, "<%s>", name)
		defer fmt.Fprintf(w, "</%s>", name)
		return r.writeBody(w)
	}
	return &wrapped
}

// NewTextResponse returns a response with a body of plain text.
func NewTextResponse(status int, text string) *Response {
	return &Response{Status: status, ContentType: "text/plain", writeBody: func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	}}
}

// SelectPage returns at most size items, starting at the index offset, and reports whether further items follow.
// An offset outside the slice is clamped to it. The page shares its elements with items.
func SelectPage[T any](items []T, offset, size int) (page []T, hasMore bool) {
	remaining := items[min(max(offset, 0), len(items)):]
	return remaining[:min(size, len(remaining))], len(remaining) > size
}
