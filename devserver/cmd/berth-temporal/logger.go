package main

import (
	"context"
	"errors"
	"os"
	"slices"

	"go.temporal.io/server/common/log"
	"go.temporal.io/server/service/history/consts"
	"go.temporal.io/server/service/history/shard"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// routineErrors are logged by Temporal at the error level, but require no action from the user.
var routineErrors = []error{
	// A client cancelled its call or disconnected.
	context.Canceled,
	// One of the history service's queues was read just before its shard was acquired. The read is retried.
	shard.ErrShardStatusUnknown,
	// A request arrived between two runs of the same workflow ID. It is retried.
	consts.ErrLocateCurrentWorkflowExecution,
	// A query arrived during a workflow task that then had to be repeated. It is retried.
	consts.ErrBufferedQueryCleared,
}

func newLogger(serving context.Context, level zapcore.Level) log.Logger {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime = zapcore.ISO8601TimeEncoder
	core := zapcore.NewCore(zapcore.NewJSONEncoder(format), zapcore.Lock(os.Stderr), level)
	return log.NewZapLogger(zap.New(levelFilterCore{Core: core, stopping: func() bool { return serving.Err() != nil }}))
}

// levelFilterCore downgrades an error to a warning if it is in routineErrors, or if it occurs during shutdown, when
// each of Temporal's services logs that the others are unreachable.
type levelFilterCore struct {
	zapcore.Core
	stopping func() bool
}

func (c levelFilterCore) With(fields []zapcore.Field) zapcore.Core {
	c.Core = c.Core.With(fields)
	return c
}

func (c levelFilterCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c levelFilterCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	if entry.Level == zapcore.ErrorLevel && (c.stopping() || slices.ContainsFunc(fields, isRoutine)) {
		entry.Level = zapcore.WarnLevel
	}
	if !c.Enabled(entry.Level) {
		return nil
	}
	return c.Core.Write(entry, fields)
}

func isRoutine(field zapcore.Field) bool {
	err, ok := field.Interface.(error)
	// An error that was sent between the services over gRPC keeps only its text, so errors.Is is not enough.
	return ok && slices.ContainsFunc(routineErrors, func(routine error) bool {
		return errors.Is(err, routine) || err.Error() == routine.Error()
	})
}
