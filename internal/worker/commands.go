package worker

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/activities"
)

// indexByNormalizedName validates each entry, and returns the entries by their trimmed, lower-case names, which requests use.
func indexByNormalizedName[T any](kind string, entries map[string]T, check func(T) error) (map[string]T, error) {
	var normalized map[string]T
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if _, taken := normalized[normalizeName(name)]; taken {
			return nil, fmt.Errorf("two %ss have the same name, %q, since names are case-insensitive; rename one", kind, normalizeName(name))
		}
		if err := check(entries[name]); err != nil {
			return nil, fmt.Errorf("%s %q: %w", kind, name, err)
		}
		if normalized == nil {
			normalized = map[string]T{}
		}
		normalized[normalizeName(name)] = entries[name]
	}
	return normalized, nil
}

func validateHook(hook activities.Hook) error {
	if hook.Timeout != 0 && (hook.Timeout < time.Second || hook.Timeout > 6*time.Hour) {
		return fmt.Errorf("its timeout must be between 1s and 6h, got %s", hook.Timeout)
	}
	return validateCheck(activities.Check{Run: hook.Run})
}

func validateCheck(check activities.Check) error {
	if strings.TrimSpace(check.Run) == "" {
		return errors.New("it needs the key run, with a shell command")
	}
	return nil
}
