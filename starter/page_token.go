package starter

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"

	"github.com/berth/berth/api"
)

// A page token is a checksum followed by Temporal's own token. Temporal reports a malformed token
// as a transient error, which its SDK retries for 10 s, so such a token must never reach it.
const pageChecksumSize = 8

// encodePageToken returns the next_page_token of the response to request, which is empty on the last page.
func encodePageToken(request *api.ListRequest, temporalToken []byte) string {
	if len(temporalToken) == 0 {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(append(computePageChecksum(request, temporalToken), temporalToken...))
}

// decodePageToken returns Temporal's token for the page that request asks for.
func decodePageToken(request *api.ListRequest) ([]byte, error) {
	if request.GetPageToken() == "" {
		return nil, nil
	}
	token, err := base64.RawURLEncoding.DecodeString(request.GetPageToken())
	if err != nil || len(token) <= pageChecksumSize || !bytes.Equal(token[:pageChecksumSize], computePageChecksum(request, token[pageChecksumSize:])) {
		return nil, api.NewFieldError("page_token", "invalid page_token; use the next_page_token of the previous page, with the same filters")
	}
	return token[pageChecksumSize:], nil
}

// computePageChecksum covers the filters too, because a position in one list would skip operations in another.
func computePageChecksum(request *api.ListRequest, temporalToken []byte) []byte {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t %t %q",
		request.GetCloud(), request.GetServer(), request.GetVolume(), request.GetOnlyOpen(), request.GetIncludeDryRuns(), temporalToken))
	return digest[:pageChecksumSize]
}
