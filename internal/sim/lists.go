package sim

import "slices"

// FindFirst returns the first item that matches.
func FindFirst[T any](items []T, matches func(T) bool) (item T, found bool) {
	if index := slices.IndexFunc(items, matches); index >= 0 {
		return items[index], true
	}
	return item, false
}

// ListDeviceNames returns prefix followed by each letter from firstLetter to z, for Rules.Devices.
func ListDeviceNames(prefix string, firstLetter rune) (names []string) {
	for letter := firstLetter; letter <= 'z'; letter++ {
		names = append(names, prefix+string(letter))
	}
	return names
}
