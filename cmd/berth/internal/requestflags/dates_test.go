package requestflags

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
)

func TestANameThatYAMLReadsAsATimestampStaysAsTyped(t *testing.T) {
	for _, name := range []string{"2027-01-06", "2027-1-6", "2027-01-06 10:00:00"} {
		request := &api.DestroyRequest{}

		_, err := readRequest(strings.NewReader("server: "+name), request.ProtoReflect())

		require.NoError(t, err)
		assert.Equal(t, name, request.GetServer())
	}
}
