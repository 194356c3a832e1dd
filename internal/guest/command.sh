# shellcheck shell=sh
# run_command SECONDS TEXT [MOUNT_POINT...] responds with the end of the command's output, and then its exit status.
run_command() { write_response capture_command "$@"; }

# Not every build of busybox has mountpoint.
is_mount_point() {
	if command -v mountpoint >/dev/null; then
		mountpoint -q "$1"
	else
		grep -qF -e " $(readlink -f "$1" | sed 's/\\/\\134/g; s/ /\\040/g; s/	/\\011/g') " /proc/mounts
	fi
}

capture_command() {
	timeout_seconds=$1 text=$2
	shift 2
	for dir; do
		is_mount_point "$dir" || {
			printf '%s is not mounted\nexit 1\n' "$dir"
			return
		}
	done
	# A pipe would stay open for as long as any process that the command leaves behind.
	output=$(mktemp) || exit
	timeout -k 5 "$timeout_seconds" sh -c "$text" </dev/null >"$output" 2>&1
	status=$?
	tail -c 400 "$output" | tr -d '\0'
	rm -f "$output"
	printf '\nexit %s\n' "$status"
}
