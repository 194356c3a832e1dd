# Reporting what a refused release has done, so that the operation does not claim to have changed nothing.

# report_storage_effects compares the guest with its state at the start of the release.
report_storage_effects() {
	local target
	scan_mounts
	while read -r _ target _; do
		is_mounted - "$target" || has_line "$target" "$work/ended" || emit_record remounted "$target"
	done <"$work/initial-mounts"
	[ -z "$swap_was_disabled" ] || emit_record reactivated swap
	scan_stack
	cut -d' ' -f2 "$work/stack" >"$work/active-devices"
	awk 'FILENAME == ARGV[1] { is_active[$1] = 1; next }
		!($2 in is_active) && !seen[$2]++ { print "reactivated", $7 }' "$work/active-devices" "$work/initial-stack" >&3
}

# restart_services undoes stop_services, and reports the outcome for each service that was told to stop.
restart_services() {
	if has_systemd; then
		start_services "$work/stopped" "$work/dependent"
		while read -r unit; do
			if ! has_line "$unit" "$work/starting"; then
				emit_record left-stopped "$unit"
			elif [ -n "$stop_failed" ]; then
				emit_record restarting "$unit"
			else
				emit_record restarted "$unit"
			fi
		done <"$work/stop-requested"
		return
	fi
	# An init script has no queue, so a service that is still stopping cannot be started.
	while read -r service; do
		if is_script_running "$service"; then emit_record left-stopped "$service"; else emit_record restarted "$service"; fi
	done <"$work/stop-requested"
	start_services "$work/stopped" "$work/dependent"
}
