#!/bin/sh
# Prints a pattern for `go test -run` that matches BERTH_SAMPLE_PERCENT percent of the tests in the directories that the arguments name.
# The sample is evenly spaced, so it covers all the files. BERTH_SAMPLE_SEED, or else the commit, selects its offset.
set -eu
percent=${BERTH_SAMPLE_PERCENT:-100}
case $percent in
100) echo . && exit ;;
[1-9] | [1-9][0-9]) ;;
*) echo "BERTH_SAMPLE_PERCENT must be an integer from 1 to 100, got '$percent'" >&2 && exit 2 ;;
esac
seed=${BERTH_SAMPLE_SEED:-$(git rev-parse HEAD)}
echo "sampling $percent% of the tests with BERTH_SAMPLE_SEED=$seed" >&2
checksum=$(printf %s "$seed" | cksum | cut -d ' ' -f 1)

export LC_ALL=C
names=$(for directory; do sed -n 's/^func \(Test[[:alnum:]_]*\)(.* \*testing\.T).*/\1/p' "$directory"/*_test.go; done |
	awk -v percent="$percent" -v offset=$((checksum % 100)) '(NR * percent + offset) % 100 < percent' | paste -s -d '|' -)
echo "^($names)\$"
