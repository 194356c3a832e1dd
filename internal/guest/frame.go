package guest

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed" // For frame.sh.
	"fmt"
	"hash/adler32"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/fault"
)

// A script shares its standard output with login scripts, logout scripts and
// background processes, so it sends its response in a frame of numbered chunks:
//
//	<berth:NONCE:0:LENGTH CHECKSUM>
//	<berth:NONCE:1:DATA>
//	<berth:NONCE:2:DATA>
//
// The nonce is new for each run, so neither an earlier response nor an imitation
// matches. The script's own text never has the nonce in this form, so it may be echoed.
// DATA is percent-encoded printable ASCII, which no terminal or JSON API rewrites.
// Output between chunks is ignored, and output inside one fails the length or the checksum.

//go:embed frame.sh
var frameWriter string

// NonceAssignment starts the line of a script that sets the nonce of its response.
const NonceAssignment = "\nnonce="

const (
	nonceLength = 16
	// chunkDataBytes is the length at which a chunk ends. With its delimiters, a chunk
	// stays under maxChunkBytes, the smallest output buffer of a shell.
	chunkDataBytes = 900
	maxChunkBytes  = 1024
	// maxResponseBytes is well above the layout of the most volumes that a server takes.
	maxResponseBytes = 256 << 10
)

var chunkPattern = regexp.MustCompile(`<berth:(\w+):(\d+):([^<>\n]*)>`)

// partialChunkPattern also matches a chunk that a broken connection has cut short.
var partialChunkPattern = regexp.MustCompile(`<berth:\w+:\d+:[^<>\n]*>?`)

// RemoveChunks returns a script's output without its response, for an error message. The response may have a hook's output.
func RemoveChunks(output string) string { return partialChunkPattern.ReplaceAllString(output, "") }

// runFramed runs the definitions and then the entry command in a guest, and returns the payload of the response.
func runFramed(ctx context.Context, channel Channel, serverID, definitions, entry string, timeout time.Duration) (string, error) {
	nonce := rand.Text()[:nonceLength]
	stdout, err := channel.Run(ctx, serverID, frameWriter+definitions+NonceAssignment+nonce+entry+"\n", timeout)
	if err != nil {
		return "", err
	}
	return DecodeFrame(nonce, stdout)
}

// EncodeFrame returns what frame.sh writes for a payload. Simulated guests respond with it.
func EncodeFrame(nonce, payload string) string {
	chunks := []string{formatFrameHeader(payload)}
	var data []byte
	for _, value := range []byte(payload) {
		if len(data) >= chunkDataBytes {
			chunks, data = append(chunks, string(data)), nil
		}
		if value < ' ' || value > '~' || value == '%' || value == '<' || value == '>' {
			data = fmt.Appendf(data, "%%%02X", value)
		} else {
			data = append(data, value)
		}
	}
	var frame strings.Builder
	for index, chunk := range append(chunks, string(data)) {
		fmt.Fprintf(&frame, "<berth:%s:%d:%s>\n", nonce, index, chunk)
	}
	return frame.String()
}

// DecodeFrame returns the payload of the frame with the nonce. Unless stdout holds that whole
// frame, the error is fault.Unavailable, because the script may or may not have done its work.
func DecodeFrame(nonce, stdout string) (string, error) {
	chunks := map[string]string{}
	for _, match := range chunkPattern.FindAllStringSubmatch(stdout, -1) {
		if match[1] != nonce {
			continue
		}
		index, data := match[2], match[3]
		if earlier, repeated := chunks[index]; repeated && earlier != data {
			return "", fault.Errorf(fault.Unavailable, "corrupt response from guest: two different chunks have the index %s", index)
		}
		chunks[index] = data
	}
	header, found := chunks["0"]
	if !found {
		return "", fault.Errorf(fault.Unavailable, "no response from guest in %d bytes of output", len(stdout))
	}
	var encoded strings.Builder
	for index := 1; index < len(chunks); index++ {
		encoded.WriteString(chunks[strconv.Itoa(index)])
	}
	payload, err := url.PathUnescape(encoded.String())
	if actual := formatFrameHeader(payload); err != nil || actual != header {
		return "", fault.Errorf(fault.Unavailable, "truncated or corrupt response from guest in %d bytes of output, which may be the channel's limit: "+
			"expected the length and checksum %.30q, got %q", len(stdout), header, actual)
	}
	return payload, nil
}

func formatFrameHeader(payload string) string {
	return fmt.Sprintf("%d %08x", len(payload), adler32.Checksum([]byte(payload)))
}

// OutputBuffer collects a guest's output in bounded memory. When it is full it discards all
// but chunks and the latest output, so no amount of other output displaces a response.
type OutputBuffer struct{ output []byte }

// Write implements io.Writer.
func (b *OutputBuffer) Write(p []byte) (int, error) {
	b.output = append(b.output, p...)
	if len(b.output) > 2*maxResponseBytes {
		chunks := bytes.Join(chunkPattern.FindAll(b.output, -1), nil)
		// The latest output may be the start of a chunk whose end is in the next write.
		b.output = append(chunks[max(0, len(chunks)-maxResponseBytes):], b.output[len(b.output)-maxChunkBytes:]...)
	}
	return len(p), nil
}

// String returns the output that the buffer has retained.
func (b *OutputBuffer) String() string { return string(b.output) }
