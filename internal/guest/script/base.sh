# shellcheck disable=SC3043,SC2015 # dash, bash and busybox all have local. "A && B || fail" is meant to fail if either does.
# The request and the response are records, one to a line, with a space between fields.
# A field is escaped as in fstab, and "-" stands for an empty one.
#
# A function that computes a string leaves it in a global variable, which its comment names,
# because a command substitution costs a process and drops trailing newlines.

set -u
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
LC_ALL=C
export PATH LC_ALL
umask 022

runtime_directory=/run/berth
state_directory=/var/lib/berth-guest
tab=$(printf '\t')
newline='
'
# is_compensable is set while a failure must run the request's compensation.
is_compensable=
# first_failure is the message of the failure whose compensation is running.
first_failure=
# stop_failed is set once some services have been told to stop and have not all stopped.
stop_failed=

emit_record() {
	replace_all "$*" "$newline" ' '
	printf '%s\n' "$replaced" >&3
}

emit_note() { emit_record note "$@"; }

# fail KIND MESSAGE exits, so it must not be called in a subshell of handle_request.
fail() {
	if [ -n "$first_failure" ]; then
		emit_record failure failed "$first_failure; then the earlier state could not be restored: $2"
		exit
	fi
	first_failure=$2
	[ -z "$is_compensable" ] || run_steps "$work/request.compensation"
	emit_record failure "$1" "$first_failure"
	exit
}

fail_out_of_space() { fail failed "$runtime_directory is full"; }

# run_captured saves a command's output for print_last_output. It closes the script's
# descriptors, because a daemon that inherited them would hold the lock and the response open.
run_captured() { "$@" >"$work/last-output" 2>&1 3>&- 4<&- 9>&-; }
print_last_output() { tail -c 400 "$work/last-output"; }

# run_or_fail DESCRIPTION COMMAND...
run_or_fail() {
	local description="$1"
	shift
	run_captured "$@" || fail failed "could not $description: $(print_last_output)"
}

# retry_within SECONDS COMMAND... repeats a command until it succeeds or the timeout has passed.
retry_within() {
	local timeout_seconds="$1" deadline=''
	shift
	until "$@"; do
		[ -n "$deadline" ] || deadline=$(($(date +%s) + timeout_seconds))
		[ "$(date +%s)" -le "$deadline" ] || return 1
		sleep 0.1
	done
}

has_program() { command -v "$1" >/dev/null; }
has_records() { [ -s "$work/request.$1" ]; }

# has_line TEXT FILE
has_line() {
	local line
	[ -e "$2" ] || return 1
	while IFS= read -r line; do
		[ "$line" != "$1" ] || return 0
	done <"$2"
	return 1
}

# subtract_lines FILE EXCLUDED_FILE prints the lines that only the first file has.
# The grep of busybox cannot do this, because its -x -f mishandles an empty file.
subtract_lines() { awk 'FILENAME == ARGV[1] { is_excluded[$0] = 1; next } !($0 in is_excluded)' "$2" "$1"; }

reverse_lines() { sed '1!G; h; $!d' "$1"; }

# replace_all TEXT OLD NEW sets replaced.
replace_all() {
	local rest="$1"
	replaced=
	while :; do
		case $rest in *"$2"*) ;; *) break ;; esac
		replaced=$replaced${rest%%"$2"*}$3 rest=${rest#*"$2"}
	done
	replaced=$replaced$rest
}

# unescape_field FIELD sets unescaped.
unescape_field() {
	unescaped=$1
	case $1 in *\\*) ;; *) return 0 ;; esac
	replace_all "$1" '\040' ' '
	replace_all "$replaced" '\011' "$tab"
	replace_all "$replaced" '\012' "$newline"
	replace_all "$replaced" '\015' "$(printf '\r')"
	replace_all "$replaced" '\134' "\\"
	unescaped=$replaced
}

# escape_field TEXT sets escaped.
escape_field() {
	replace_all "$1" "\\" '\134'
	replace_all "$replaced" ' ' '\040'
	replace_all "$replaced" "$tab" '\011'
	replace_all "$replaced" "$newline" '\012'
	escaped=$replaced
}

# The awk counterparts of escape_field and unescape_field, and a test for a path at or beneath a directory.
awk_library='
	function replace_all(text, old, new,    offset, result) {
		while ((offset = index(text, old))) { result = result substr(text, 1, offset - 1) new; text = substr(text, offset + 1) }
		return result text
	}
	function escape_field(text) {
		text = replace_all(replace_all(replace_all(text, "\\", "\\134"), " ", "\\040"), "\t", "\\011")
		return replace_all(replace_all(text, "\n", "\\012"), "\r", "\\015")
	}
	function unescape_field(text,    result) {
		while (match(text, /\\[0-7][0-7][0-7]/)) {
			result = result substr(text, 1, RSTART - 1) \
				sprintf("%c", substr(text, RSTART + 1, 1) * 64 + substr(text, RSTART + 2, 1) * 8 + substr(text, RSTART + 3, 1))
			text = substr(text, RSTART + 4)
		}
		return result text
	}
	function is_beneath_any(path, directories,    directory) {
		for (directory in directories) if (index(path "/", directory "/") == 1) return 1
		return 0
	}'

# resolve_path PATH sets resolved to the canonical path, whose components need not exist. The readlink of busybox has no -m.
resolve_path() {
	local rest="$1/" component link_count=0 destination
	resolved=
	while [ -n "$rest" ]; do
		component=${rest%%/*} rest=${rest#*/}
		case $component in
		'' | .) ;;
		..) resolved=${resolved%/*} ;;
		*)
			if [ "$link_count" -lt 40 ] && [ -L "$resolved/$component" ] && destination=$(readlink "$resolved/$component"); then
				link_count=$((link_count + 1)) rest=$destination/$rest
				case $destination in /*) resolved= ;; esac
			else
				resolved=$resolved/$component
			fi
			;;
		esac
	done
	resolved=${resolved:-/}
}

has_option() {
	case ,$1, in *,"$2",*) return 0 ;; esac
	return 1
}
