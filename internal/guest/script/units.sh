# Stopping and starting the named services under systemd, together with every unit that their stop propagates to.
#
# The file units has a line for each: ID ROLE SERVICE STATE CAN_STOP CAN_START WANTED_BY.
# SERVICE is the named service that the unit belongs to, and ROLE is one of:
#   named      the service itself
#   member     a part of it, such as a cluster of Debian's postgresql, which only groups its clusters
#   dependent  a unit that requires it, such as an application

# show_units PROPERTIES FILE prints a paragraph for each unit in the file.
show_units() {
	# shellcheck disable=SC2046 # Unit names hold no spaces.
	systemctl show -p "$1" -- $(cat "$2") 2>"$work/last-output" 3>&- 9>&- && echo
}

# inspect_units calls systemctl once for each level of dependencies, since a call takes seconds on a slow guest.
inspect_units() {
	: >"$work/unit-properties"
	: >"$work/queried-units"
	# An instance of a template that ran on another server is in no unit's dependencies here until it is loaded.
	{ cat "$work/request.service" && grep -Ex '[-A-Za-z0-9:_.@\\]+' "$work/request.dependent"; } >"$work/next-units"
	while [ -s "$work/next-units" ]; do
		show_units "Id,LoadState,ActiveState,Type,CanStop,CanStart,Transient,WantedBy,\
ConsistsOf,BoundBy,PropagatesStopTo,RequiredBy,RequisiteOf,PartOf,BindsTo,StopPropagatedFrom,Requires,Requisite" \
			"$work/next-units" >>"$work/unit-properties" || fail refused "could not read the services from systemd: $(print_last_output)"
		cat "$work/next-units" >>"$work/queried-units"
		resolve_units >"$work/resolved-units" || fail failed "could not resolve the dependencies of the services"
		awk '$2 == "unread" { print $1 }' "$work/resolved-units" | subtract_lines - "$work/queried-units" >"$work/next-units"
	done
	service=$(awk '$2 == "missing" { print $1; exit }' "$work/resolved-units")
	[ -z "$service" ] || fail missing "the guest has no service $service; check its name"
	grep -v ' unread$' "$work/resolved-units" >"$work/units"
	classify_units || fail_out_of_space
}

# resolve_units prints the lines of the file units, and "ID unread" for each unit whose properties it lacks.
resolve_units() {
	awk '
		function unescape_name(name,    at, result) {
			while ((at = index(name, "\\\\"))) { result = result substr(name, 1, at); name = substr(name, at + 2) }
			return result name
		}
		# systemctl quotes a name that has a backslash.
		function split_names(text, names,    count, i) {
			count = split(text, names, " ")
			for (i = 1; i <= count; i++) if (gsub(/"/, "", names[i])) names[i] = unescape_name(names[i])
			return count
		}
		function add_edges(n, property, kind, is_reverse,    count, i, names) {
			count = split_names(value[n, property], names)
			for (i = 1; i <= count; i++) {
				edge_kind[++edge_count] = kind
				edge_from[edge_count] = is_reverse ? names[i] : value[n, "Id"]
				edge_to[edge_count] = is_reverse ? value[n, "Id"] : names[i]
			}
		}
		function add_unit(id, unit_role, unit_service) {
			role[id] = unit_role; service[id] = unit_service; order[++unit_count] = id
		}
		function follow_edges(kind,    i, e) {
			for (i = 1; i <= unit_count; i++)
				for (e = 1; e <= edge_count; e++)
					if (edge_from[e] == order[i] && !(edge_to[e] in role) && (kind == "dependent" || edge_kind[e] == kind))
						add_unit(edge_to[e], kind, service[order[i]])
		}
		function print_unit(n, unit_role, unit_service,    count, i, names, wanted_by, state) {
			count = split_names(value[n, "WantedBy"], names)
			for (i = 1; i <= count; i++) wanted_by = wanted_by names[i] ","
			state = value[n, "ActiveState"]
			# A job that is in progress, such as a backup, is stopped and not repeated.
			if (unit_role != "named" && state == "activating" && value[n, "Type"] == "oneshot") state = "job"
			print value[n, "Id"], unit_role, unit_service, state, value[n, "CanStop"],
				(value[n, "Transient"] == "yes" ? "no" : value[n, "CanStart"]), "," wanted_by
		}
		FILENAME == ARGV[1] { named[++named_count] = $1; next }
		!NF { is_in_paragraph = 0; next }
		{
			if (!is_in_paragraph++) paragraph_count++
			value[paragraph_count, substr($0, 1, index($0, "=") - 1)] = substr($0, index($0, "=") + 1)
		}
		END {
			for (n = 1; n <= paragraph_count; n++) {
				paragraph[value[n, "Id"]] = n
				add_edges(n, "ConsistsOf", "member", 0); add_edges(n, "PartOf", "member", 1)
				add_edges(n, "BoundBy", "member", 0); add_edges(n, "BindsTo", "member", 1)
				add_edges(n, "PropagatesStopTo", "member", 0); add_edges(n, "StopPropagatedFrom", "member", 1)
				add_edges(n, "RequiredBy", "dependent", 0); add_edges(n, "Requires", "dependent", 1)
				add_edges(n, "RequisiteOf", "dependent", 0); add_edges(n, "Requisite", "dependent", 1)
			}
			# The first paragraphs are those of the named services, in order.
			for (n = 1; n <= named_count; n++) {
				if (value[n, "LoadState"] != "loaded") { print named[n], "missing"; continue }
				add_unit(value[n, "Id"], "named", named[n])
				print_unit(n, "named", named[n])
			}
			follow_edges("member")
			follow_edges("dependent")
			for (i = 1; i <= unit_count; i++) {
				id = order[i]
				if (!(id in paragraph)) print id, "unread"
				else if (role[id] != "named" && value[paragraph[id], "LoadState"] == "loaded") print_unit(paragraph[id], role[id], service[id])
			}
		}' "$work/request.service" "$work/unit-properties"
}

# classify_units fills the files running, stopped and dependent. Of the units that are not
# named, stopped lists only those that the start of another would start too.
classify_units() {
	directory=$work awk '
		function append(file, name) { print name >(ENVIRON["directory"] "/" file) }
		function is_wanted(    id) { for (id in known) if (index($7, "," id ",")) return 1; return 0 }
		NR == FNR { known[$1] = 1; next }
		$4 == "inactive" || $4 == "failed" {
			if ($2 == "named") append("stopped", $3)
			else if (is_wanted()) append("stopped", $1)
			next
		}
		{ append("running", $1) }
		$2 != "named" && $4 != "job" { append("dependent", $1) }' "$work/units" "$work/units"
}

# write_drop_ins NAME UNITS_FILE TEXT overrides settings of some units until the next boot.
write_drop_ins() {
	printf '%b' "$3" >"$work/drop-in"
	while read -r unit; do
		install_file "/run/systemd/system/$unit.d/$1.conf" "$work/drop-in"
	done <"$2"
	reload_units
}

# remove_drop_ins NAME UNITS_FILE
remove_drop_ins() {
	while read -r unit; do
		rm -f "/run/systemd/system/$unit.d/$1.conf"
		needs_reload=yes
	done <"$2"
}

# stop_units names every unit, because systemctl waits only for the jobs of those that it is given.
# It keeps systemd from killing a service at its own, shorter deadline. After a timeout
# that setting stays until the next boot, since removing it would kill the service.
stop_units() {
	grep '\.service$' "$work/running" >"$work/running-services"
	write_drop_ins zz-berth "$work/running-services" "[Service]\nTimeoutStopSec=$((stop_timeout + 3600))\n"
	cp "$work/running" "$work/stop-requested"
	stop_deadline=$(($(date +%s) + stop_timeout))
	# shellcheck disable=SC2046 # Unit names hold no spaces.
	run_captured timeout "$stop_timeout" systemctl stop -- $(awk '$2 == "named" || $5 == "yes" && $4 != "inactive" && $4 != "failed" { print $1 }' "$work/units") || return 1
	# A unit with RefuseManualStop stops only through its dependencies, so it is polled.
	awk '$5 != "yes" { print $1 }' "$work/units" >"$work/polled-units"
	[ ! -s "$work/polled-units" ] || retry_within $((stop_deadline - $(date +%s))) are_units_stopped "$work/polled-units" || return 1
	remove_drop_ins zz-berth "$work/running-services"
}

are_units_stopped() {
	show_units ActiveState "$1" >"$work/unit-states" && ! grep -qvxE '(ActiveState=(inactive|failed))?' "$work/unit-states"
}

# select_units STOPPED DEPENDENTS prints "start ID ROLE" for each unit that is to run, and
# "inhibit ID" for each that is to stay stopped although one of the former wants it.
select_units() {
	awk '
		function is_wanted(n,    other) { for (other in selected) if (index(wanted_by[n], "," other ",")) return 1; return 0 }
		FILENAME == ARGV[1] { stopped[$1] = 1; next }
		FILENAME == ARGV[2] { was_running[$1] = 1; next }
		{
			id[++count] = $1; role[count] = $2; can_start[count] = $2 == "named" || $6 == "yes"; wanted_by[count] = $7
			is_stopped[count] = ($2 == "named" ? $3 : $1) in stopped
			if (!is_stopped[count] && ($2 == "named" || ($1 in was_running))) selected[$1] = 1
		}
		END {
			# systemd starts a wanted member by itself, but neither waits for it nor reports its failure.
			for (pass = 1; pass <= count; pass++)
				for (n = 1; n <= count; n++)
					if (role[n] == "member" && !is_stopped[n] && is_wanted(n)) selected[id[n]] = 1
			for (n = 1; n <= count; n++) {
				if (id[n] in selected) { if (can_start[n]) print "start", id[n], role[n] }
				else if (is_stopped[n] && is_wanted(n)) print "inhibit", id[n]
			}
		}' "$1" "$2" "$work/units"
}

# start_units STOPPED DEPENDENTS returns once the units run.
start_units() {
	select_units "$1" "$2" >"$work/selected-units" || fail failed "could not select the units to start"
	awk '$1 == "start" { print $2 }' "$work/selected-units" >"$work/starting"
	awk '$1 == "inhibit" { print $2 }' "$work/selected-units" >"$work/inhibited"
	sort -u "$2" | while read -r unit; do
		has_line "$unit" "$work/starting" || has_line "$unit" "$1" ||
			emit_note "The unit $unit was running, and berth did not start it: this guest has no such unit among those of the services, or it cannot be started by name."
	done
	[ -s "$work/starting" ] || return 0
	units=$(cat "$work/starting")
	# shellcheck disable=SC2086 # Unit names hold no spaces.
	if [ -n "$stop_failed" ]; then
		# A unit that is still stopping starts when it has stopped, which may take any time.
		run_or_fail "start the services" systemctl start --no-block --job-mode=ignore-requirements -- $units
		return
	fi
	# shellcheck disable=SC2086 # The same.
	run_captured systemctl reset-failed -- $units
	# The condition is true again as soon as the directory of this run is deleted, even if the drop-in remains.
	[ ! -s "$work/inhibited" ] || write_drop_ins zz-berth-inhibit "$work/inhibited" "[Unit]\nConditionPathExists=!$work\n"
	start_selected_units
	start_status=$? start_output=$(print_last_output)
	remove_drop_ins zz-berth-inhibit "$work/inhibited"
	[ "$start_status" = 0 ] || fail failed "could not start $units: $start_output"
	[ ! -s "$work/inhibited" ] || reload_units
}

# start_selected_units starts the named services in the request's order, and then the others. On failure, units names the cause.
start_selected_units() {
	awk '$3 == "named" { print $2 } $1 == "start" && $3 != "named" { others = others separator $2; separator = " " }
		END { if (others != "") print others }' "$work/selected-units" >"$work/start-batches"
	while read -r units; do
		# shellcheck disable=SC2086 # Unit names hold no spaces.
		run_captured systemctl start -- $units </dev/null || return 1
	done <"$work/start-batches"
}

# list_data_units prints the units that use the volumes themselves: the named ones, and the services among their members.
list_data_units() { awk '$2 == "named" || $2 == "member" && $1 ~ /\.service$/ { print $1 }' "$work/units"; }

# list_local_dependents STOPPED prints the units that run here beside a named service that is to run.
list_local_dependents() {
	awk 'FILENAME == ARGV[1] { stopped[$1] = 1; next }
		FILENAME == ARGV[2] { is_running[$1] = 1; next }
		($1 in is_running) && !($3 in stopped) { print $1 }' "$1" "$work/dependent" "$work/units"
}
