#!/bin/bash
# A stateful stand-in for systemctl, with the behaviour of systemd that the guest script depends on:
# stops propagate, starts pull in Wants, a call waits only for the units that it names,
# a stop kills after TimeoutStopSec, and drop-ins apply from the next daemon-reload.
#
# /run/units/ID/ has a file for each property, and ExecStart holds a shell program.
# The userland under test may lack the programs that this script uses.
PATH=/usr/sbin:/usr/bin:/usr/lib/hidden
cd /run/units || exit 1
shopt -s nullglob

get_property() { [ ! -e "$1/$2" ] || echo "$(<"$1/$2")"; }
get_override() { sed -n "s/^$2=//p" "$1/overrides" 2>/dev/null; }

# list_referrers UNIT PROPERTY prints the units whose property names the unit.
list_referrers() {
	local file
	for file in */"$2"; do
		[[ " $(<"$file") " != *" $1 "* ]] || echo "${file%/*}"
	done
}

show_unit() {
	local pair property
	echo "Id=$1"
	[ -d "$1" ] || { echo LoadState=not-found && return; }
	echo LoadState=loaded
	for property in ActiveState MainPID CanStop CanStart PropagatesStopTo; do echo "$property=$(get_property "$1" $property)"; done
	for pair in ConsistsOf:PartOf BoundBy:BindsTo RequiredBy:Requires WantedBy:Wants; do
		echo "${pair%:*}=$(list_referrers "$1" "${pair#*:}" | sed '/\\/ { s/\\/\\\\/g; s/.*/"&"/ }' | paste -sd' ')"
	done
}

terminate_process() {
	local pid deadline
	pid=$(get_property "$1" MainPID) deadline=$(get_override "$1" TimeoutStopSec)
	deadline=$((SECONDS + ${deadline:-0}))
	if [ -n "$pid" ] && kill "$pid"; then
		while kill -0 "$pid"; do
			[ $SECONDS -lt $deadline ] || kill -9 "$pid"
			sleep 0.1
		done
	fi
	rm -f "$1/MainPID"
	echo inactive >"$1/ActiveState"
}

stop_unit() {
	local unit
	for unit in $(list_referrers "$1" PartOf; list_referrers "$1" BindsTo; list_referrers "$1" Requires; get_property "$1" PropagatesStopTo); do
		stop_unit "$unit"
	done
	[ "$(get_property "$1" ActiveState)" = active ] || return 0
	echo deactivating >"$1/ActiveState"
	# A job outlives a systemctl that is killed.
	(trap '' TERM && terminate_process "$1") </dev/null >/dev/null 2>&1 &
}

launch_process() (
	exec 5>"$1/lock"
	flock 5
	wait_for_stop "$1"
	[ "$(get_property "$1" ActiveState)" != active ] || exit 0
	condition=$(get_override "$1" ConditionPathExists)
	[ ! -e "${condition#!}" ] || exit 0
	[ ! -e "$1/fails" ] || { echo failed >"$1/ActiveState" && exit 1; }
	if [ -e "$1/ExecStart" ]; then
		setsid sh "$1/ExecStart" </dev/null >/dev/null 2>&1 5>&- &
		echo $! >"$1/MainPID"
		until [ -e "$1/ready" ]; do sleep 0.05; done
		rm "$1/ready"
	fi
	echo active >"$1/ActiveState"
)

start_unit() {
	local unit
	[ -d "$1" ] || { echo "Unit $1 not found." && return 1; }
	if [[ $options != *ignore-requirements* ]]; then
		for unit in $(get_property "$1" Wants); do start_unit "$unit" </dev/null >/dev/null 2>&1 & done
	fi
	launch_process "$1" || { echo "Job for $1 failed." && return 1; }
}

wait_for_stop() { while [ "$(get_property "$1" ActiveState)" = deactivating ]; do sleep 0.1; done; }

action=$1 options=
while [ $# -gt 0 ] && [ "$1" != -- ]; do options+=" $1" && shift; done
units=()
for unit in "${@:2}"; do [[ $unit == *.* ]] && units+=("$unit") || units+=("$unit.service"); done

case $action in
show)
	properties=${options##* }
	for unit in "${units[@]}"; do echo && show_unit "$unit"; done | sed 1d | grep -E "^(${properties//,/|})=|^$"
	;;
daemon-reload)
	for unit in *; do cat /dev/null {/etc,/run}/systemd/system/"$unit".d/*.conf >"$unit/overrides"; done
	;;
stop)
	for unit in "${units[@]}"; do
		[ "$(get_property "$unit" CanStop)" = yes ] || { echo "$unit may be requested by dependency only." && exit 4; }
		stop_unit "$unit"
	done
	for unit in "${units[@]}"; do wait_for_stop "$unit"; done
	;;
start)
	for unit in "${units[@]}"; do
		if [[ $options == *no-block* ]]; then start_unit "$unit" </dev/null >/dev/null 2>&1 & else start_unit "$unit" || exit 1; fi
	done
	;;
esac
