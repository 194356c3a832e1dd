// Package logs creates berth's zap logger, and adapts it for the Temporal SDK.
package logs

import (
	"io"
	"log/slog"

	"go.temporal.io/sdk/log"
	"go.uber.org/zap"
	"go.uber.org/zap/exp/zapslog"
	"go.uber.org/zap/zapcore"
)

// New returns a logger that writes one JSON object per line to w, for entries at or above level.
func New(w io.Writer, level zapcore.Level) *zap.Logger {
	encoderConfig := zap.NewProductionEncoderConfig()
	encoderConfig.EncodeTime = zapcore.ISO8601TimeEncoder
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(encoderConfig), zapcore.Lock(zapcore.AddSync(w)), level))
}

// ForTemporal adapts the logger to the Temporal SDK's interface.
func ForTemporal(logger *zap.Logger) log.Logger {
	// Stack traces are disabled, because they would show only the SDK's own frames.
	const noStackTraceLevel = slog.LevelError + 1
	return log.NewStructuredLogger(slog.New(zapslog.NewHandler(heartbeatFilterCore{logger.Core()}, zapslog.AddStacktraceAt(noStackTraceLevel))))
}

// heartbeatFilterCore downgrades to the debug level the heartbeat warning that the SDK logs whenever a workflow cancels
// a waiting activity.
type heartbeatFilterCore struct{ zapcore.Core }

func (q heartbeatFilterCore) With(fields []zapcore.Field) zapcore.Core {
	return heartbeatFilterCore{q.Core.With(fields)}
}

func (q heartbeatFilterCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if entry.Message == "RecordActivityHeartbeat with error" {
		entry.Level = zapcore.DebugLevel
	}
	return q.Core.Check(entry, checked)
}
