# The steps that release.

# begin_release makes every later failure run the compensation, until commit_release.
begin_release() {
	cp "$work/mounts" "$work/initial-mounts" && cp "$work/stack" "$work/initial-stack" || fail_out_of_space
	is_compensable=yes swap_was_disabled=
}

commit_release() { is_compensable=; }

# record_ended_mounts TARGET... reports those of the mounts that the services have removed as they stopped.
# The list is kept in the journal, so that a repeated release reports it too.
record_ended_mounts() {
	local target
	scan_mounts
	for target; do
		is_mounted - "$target" || printf '%s\n' "$target" >>"$work/ended"
	done
	[ -z "$is_journal_open" ] || cat "$work/ended" >>"$journal/ended"
}

report_ended_mounts() { [ ! -s "$journal/ended" ] || sed 's/^/ended /' "$journal/ended" >&3; }

# refuse_if_mounted TARGET is for a mount that berth could not create again, and that the services may have owned.
refuse_if_mounted() {
	scan_mounts
	! is_mounted - "$1" || fail unfit "$1 is still mounted after the services have stopped, and berth could not mount it again; unmount it"
}

# disable_swap VOLUME SOURCE
disable_swap() {
	find_source "$1" "$2"
	escape_field "$source_path"
	# A service may have turned its own swap off.
	grep -qF -- "$escaped " /proc/swaps || return 0
	run_captured swapoff -- "$source_path" || fail busy "could not stop swapping to volume $1: $(print_last_output)"
	swap_was_disabled=yes
}

# flush_filesystem PATH falls back to a sync of all filesystems where sync has no -f, as before coreutils 8.24.
flush_filesystem() {
	if [ -z "$sync_mode" ]; then
		if run_captured sync -f "$work"; then sync_mode=filesystem; else sync_mode=all; fi
	fi
	if [ "$sync_mode" = all ]; then run_captured sync; else run_captured sync -f -- "$1"; fi
}

# unmount_all goes from the newest mount to the oldest. It reads the mounts again each time,
# since the services may have changed them, and one unmount may propagate to others.
unmount_all() {
	local target last_target path
	scan_mounts
	: >"$work/paths"
	list_foreign_mounts >"$work/foreign" || fail failed "could not read the mounts"
	while read -r _ target path; do
		unescape_field "$target"
		[ "$path" != covering ] || fail busy "something else is mounted at $unescaped, on top of the volumes; unmount it, or name its volume or its service too"
	done <"$work/foreign"
	while [ -s "$work/mounts" ]; do
		while read -r _ target _; do last_target=$target; done <"$work/mounts"
		unescape_field "$last_target" && path=$unescaped
		flush_filesystem "$path" || fail busy "could not flush $path: $(print_last_output)"
		retry_within 1 run_captured umount -- "$path" || fail_busy_mount "$path"
		scan_mounts
	done
}

# prove_free is the positive proof that a detach rests on.
prove_free() {
	# udev may still be probing a disk.
	retry_within 1 are_disks_free || fail_busy_device "a volume is still in use"
}
