package main

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/log/tag"
	"go.temporal.io/server/service/history/shard"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestRoutineAndShutdownErrorsAreDowngraded(t *testing.T) {
	core, logged := observer.New(zap.ErrorLevel)
	stopping := false
	logger := log.NewZapLogger(zap.New(levelFilterCore{Core: core, stopping: func() bool { return stopping }})).
		With(tag.ShardID(1))

	logger.Error("routine", tag.Error(shard.ErrShardStatusUnknown))
	logger.Error("real", tag.Error(errors.New("disk full")))
	stopping = true
	logger.Error("stopping", tag.Error(errors.New("connection refused")))

	require.Equal(t, 1, logged.Len())
	require.Equal(t, "real", logged.All()[0].Message)
}
