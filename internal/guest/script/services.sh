# Stopping, starting and guarding the named services, under systemd or init scripts.

has_systemd() { [ -d /run/systemd/system ]; }

# print_unit_name TARGET SUFFIX
print_unit_name() {
	unescape_field "$1"
	systemd-escape --path --suffix="$2" -- "$unescaped"
}

reload_units() {
	[ -n "$needs_reload" ] && has_systemd || return 0
	needs_reload=
	run_or_fail "reload systemd" systemctl daemon-reload
}

# run_init_script SERVICE ACTION [WRAPPER...] prefers the program service, which gives the script a clean environment.
run_init_script() {
	local service="$1" script_action="$2"
	shift 2
	if has_program service; then set -- "$@" service "$service"; else set -- "$@" "/etc/init.d/$service"; fi
	run_captured "$@" "$script_action" </dev/null
}

is_script_running() { run_init_script "$1" status; }

# inspect_services sorts the services into the files running and stopped, and lists in dependent the other units that stop with them.
inspect_services() {
	has_records service || return 0
	if has_systemd; then
		inspect_units
		return
	fi
	while read -r service; do
		[ -x "/etc/init.d/$service" ] || fail missing "the guest has no service $service; check its name"
		if is_script_running "$service"; then echo "$service" >>"$work/running"; else echo "$service" >>"$work/stopped"; fi
	done <"$work/request.service"
}

stop_services() {
	[ -s "$work/running" ] || return 0
	if has_systemd; then stop_units; else stop_scripts; fi && return 0
	stop_failed=yes stop_output=$(print_last_output)
	fail busy "the services did not stop within $stop_timeout s: $(describe_running_services)$stop_output; raise stop_timeout"
}

describe_running_services() {
	list_main_pids "$work/running" | while read -r service pid; do
		printf '%s runs as %s. ' "$service" "$(echo "/proc/$pid" | describe_processes)"
	done
}

stop_scripts() {
	local deadline=$(($(date +%s) + stop_timeout)) remaining service foreground=--foreground
	# Without the flag, the timeout of coreutils would signal the script's children too. That of busybox never does.
	run_captured timeout --foreground 60 true || foreground=
	reverse_lines "$work/running" >"$work/stop-order"
	while read -r service; do
		echo "$service" >>"$work/stop-requested"
		remaining=$((deadline - $(date +%s)))
		run_init_script "$service" stop timeout ${foreground:+"$foreground"} "$((remaining > 0 ? remaining : 1))" || return 1
	done <"$work/stop-order"
}

# start_requested_services [local] starts what the request's layout shows as running and, with an argument, the dependents that run here.
start_requested_services() {
	has_records service || return 0
	{ cat "$work/request.dependent" && { [ $# -eq 0 ] || list_local_dependents "$work/request.stopped"; }; } >"$work/all-dependents"
	start_services "$work/request.stopped" "$work/all-dependents"
}

# start_services STOPPED DEPENDENTS starts the named services and the dependents, except those that are to stay stopped.
start_services() {
	has_records service || return 0
	if has_systemd; then
		start_units "$1" "$2"
		return
	fi
	while read -r service; do
		has_line "$service" "$1" || is_script_running "$service" || run_init_script "$service" start ||
			fail failed "could not start $service: $(print_last_output)"
	done <"$work/request.service"
}

# list_main_pids FILE prints SERVICE PID for each service in the file that has a main process.
list_main_pids() {
	if has_systemd; then
		show_units Id,MainPID "$1" | awk -F= 'NF { value[$1] = $2; next } { print value["Id"], value["MainPID"]; split("", value) }'
	else
		while read -r service; do echo "$service $(cat "/run/$service.pid" 2>/dev/null)"; done <"$1"
	fi | grep -x '[^ ]* [1-9][0-9]*'
}

# A service in a mount namespace of its own may still see the bare directory.
check_services_see_mounts() {
	has_records service || return 0
	if has_systemd; then list_data_units; else cat "$work/request.service"; fi >"$work/checked-services"
	list_main_pids "$work/checked-services" >"$work/main-pids"
	while read -r service pid; do
		seen=$(read_mounts "/proc/$pid/mountinfo" 2>/dev/null) || continue
		[ -n "$seen" ] || fail failed "$service (pid $pid) does not see the volumes in its own mount namespace"
	done <"$work/main-pids"
}

# list_guard_files TARGET prints the drop-ins that make the services require a mount.
list_guard_files() {
	local id
	guard_unit=$(print_unit_name "$1" mount) || return 0
	list_data_units | while read -r id; do
		printf '/etc/systemd/system/%s.d/berth-%s.conf\n' "$id" "$guard_unit"
	done
}

# format_script_guard TARGET sets guard_line to the line that keeps an init script from starting without a mount.
format_script_guard() {
	replace_all "$1" "'" "'\\''"
	guard_line="case \${RC_CMD:-\${1:-}} in *start) grep -qF -e ' $replaced ' /proc/mounts || { echo '$replaced is not mounted' >&2; exit 1; } ;; esac # Written by berth."
}

# is_guardable_script SERVICE excludes a link, whose destination may be shared by other services.
is_guardable_script() {
	local interpreter
	[ ! -L "/etc/init.d/$1" ] && read -r interpreter <"/etc/init.d/$1" || return 1
	case "$interpreter " in '#!'*[/\ ]sh\ * | '#!'*[/\ ][bd]ash\ * | '#!'*[/\ ]ash\ * | '#!'*/openrc-run\ *) return 0 ;; esac
	return 1
}

# is_guarded TARGET
is_guarded() {
	local file service
	if has_systemd; then
		list_guard_files "$1" >"$work/guards"
		while read -r file; do [ -e "$file" ] || return 1; done <"$work/guards"
		return 0
	fi
	format_script_guard "$1"
	while read -r service; do
		! is_guardable_script "$service" || has_line "$guard_line" "/etc/init.d/$service" || return 1
	done <"$work/request.service"
}

# add_guards TARGET... keeps the services from starting while a target is not mounted.
add_guards() {
	local target has_new_guard=''
	for target; do
		if has_systemd; then add_unit_guards "$target"; else add_script_guards "$target"; fi
	done
	[ -n "$has_new_guard" ] && [ "$action" = release ] || return 0
	if has_systemd; then
		emit_note "The services now start only with their volumes mounted. To lift that, remove their drop-ins /etc/systemd/system/*.d/berth-*.conf."
	else
		emit_note "The services now start only with their volumes mounted. To lift that, remove the lines that berth has written in their init scripts."
	fi
}

# Requires alone is not enough: once a release has removed the mount's unit, systemd
# still starts a service that is only wanted, as at boot. The assertion holds then too.
add_unit_guards() {
	local file assertion=
	list_guard_files "$1" >"$work/guards"
	case $1 in
	*'\01'[125]* | *'\134'* | *'\040') ;; # A unit file cannot hold such a path.
	*)
		unescape_field "$1"
		replace_all "$unescaped" % %%
		assertion=AssertPathIsMountPoint=$replaced$newline
		;;
	esac
	while read -r file; do
		printf '# Written by berth. Remove it to let the service start without this mount.\n[Unit]\nRequires=%s\nAfter=%s\n%s' \
			"$guard_unit" "$guard_unit" "$assertion" >"$work/new-file"
		[ -e "$file" ] || has_new_guard=yes
		install_file "$file" "$work/new-file"
	done <"$work/guards"
}

add_script_guards() {
	local service
	format_script_guard "$1"
	while read -r service; do
		if ! is_guardable_script "$service"; then
			emit_note "/etc/init.d/$service is a link or not a shell script, so nothing keeps it from starting while $1 is not mounted."
		elif ! has_line "$guard_line" "/etc/init.d/$service"; then
			{ head -n 1 "/etc/init.d/$service" && printf '%s\n' "$guard_line" && tail -n +2 "/etc/init.d/$service"; } >"$work/new-file" || fail_out_of_space
			install_file "/etc/init.d/$service" "$work/new-file"
			has_new_guard=yes
		fi
	done <"$work/request.service"
}

# remove_guards TARGET... is for the rollback of a mount that has no journal, because an earlier release of berth made it.
remove_guards() {
	local target file
	has_systemd || return 0
	for target; do
		list_guard_files "$target" >"$work/guards"
		while read -r file; do install_file "$file" "$work/absent"; done <"$work/guards"
	done
}
