# Changing files atomically, and restoring them byte for byte.
#
# A journal is a directory. For each path in its file paths, it has the copies NAME.before and NAME.after,
# where a missing copy means that the file did not exist. The run's own journal serves its compensation.
# The request's journal, in the state directory, serves a rollback by a later request.

is_present() { [ -e "$1" ] || [ -L "$1" ]; }

is_same_file() {
	if [ -L "$1" ] || [ -L "$2" ]; then
		[ "$(readlink "$1")" = "$(readlink "$2")" ]
	elif [ -e "$1" ] && [ -e "$2" ]; then
		cmp -s "$1" "$2"
	else
		[ ! -e "$1" ] && [ ! -e "$2" ]
	fi
}

# copy_or_remove SOURCE DESTINATION
copy_or_remove() {
	! is_present "$2" || run_or_fail "remove $2" rm -f -- "$2"
	! is_present "$1" || run_or_fail "copy $1" cp -a -- "$1" "$2"
}

# open_journal [reset] makes the request's journal record every later change.
open_journal() {
	if [ -d "$journal" ] && [ $# -gt 0 ]; then run_or_fail "remove $journal" rm -rf "$journal"; fi
	if [ ! -d "$journal" ]; then
		[ ! -d "$state_directory/journals" ] || find "$state_directory/journals" -mindepth 1 -maxdepth 1 -mtime +90 -exec rm -rf {} +
		# The copy of fstab may hold passwords.
		umask 077
		run_or_fail "create $journal" mkdir -p "$journal"
		umask 022
	fi
	is_journal_open=yes
}

# reopen_journal continues the journal of an earlier attempt, and never creates one.
reopen_journal() { [ ! -d "$journal" ] || is_journal_open=yes; }

# record_change PATH NEW_FILE comes before the change, so that a crash leaves no change unrecorded.
record_change() {
	local name
	replace_all "$1" / % && name=$replaced
	if [ -n "$is_compensable" ] && ! has_line "$1" "$work/paths-changed"; then
		copy_or_remove "$1" "$work/$name.before"
		printf '%s\n' "$1" >>"$work/paths-changed" || fail_out_of_space
	fi
	[ -n "$is_journal_open" ] || return 0
	# A file that an earlier attempt has changed keeps the copy from before that attempt.
	if ! has_line "$1" "$journal/paths" || ! is_same_file "$1" "$journal/$name.after"; then
		copy_or_remove "$1" "$journal/$name.before"
	fi
	copy_or_remove "$2" "$journal/$name.after"
	has_line "$1" "$journal/paths" || printf '%s\n' "$1" >>"$journal/paths" || fail failed "could not write to $journal"
	# After a power loss, a copy that was not flushed could be empty. sync fails for a copy that does not exist, and flushes the others.
	run_captured sync "$journal/$name.before" "$journal/$name.after" "$journal/paths" "$journal" || :
}

# install_file PATH NEW_FILE makes the path a copy of a file or a link, or removes it if NEW_FILE does not exist.
# An existing file keeps its owner, mode and label.
install_file() {
	! is_same_file "$1" "$2" || return 0
	case $1 in /run/*) ;; *) record_change "$1" "$2" ;; esac
	needs_reload=yes
	if ! is_present "$2"; then
		run_or_fail "remove $1" rm -f -- "$1"
		case $1 in /etc/systemd/system/*/*) run_captured rmdir -- "${1%/*}" ;; esac
		return 0
	fi
	[ -d "${1%/*}" ] || run_or_fail "write $1" mkdir -p -- "${1%/*}"
	if [ -f "$1" ] && [ ! -L "$1" ] && [ ! -L "$2" ]; then copy_or_remove "$1" "$1.berth"; else copy_or_remove "$2" "$1.berth"; fi
	[ -L "$2" ] || run_or_fail "write $1" dd if="$2" of="$1.berth" conv=fsync
	run_or_fail "write $1" mv -f -- "$1.berth" "$1"
	run_captured sync "${1%/*}"
}

# write_file PATH [CONTENT]
write_file() {
	unescape_field "${2:-}"
	printf '%s' "$unescaped" >"$work/new-file" || fail_out_of_space
	unescape_field "$1"
	install_file "$unescaped" "$work/new-file"
}

# write_link PATH DESTINATION
write_link() {
	unescape_field "$2"
	run_or_fail "write $1" ln -sfn -- "$unescaped" "$work/new-link"
	unescape_field "$1"
	install_file "$unescaped" "$work/new-link"
}

remove_file() {
	unescape_field "$1"
	install_file "$unescaped" "$work/absent"
}

# disable_file PATH renames a unit's file to a name that systemd ignores.
disable_file() {
	local path
	unescape_field "$1" && path=$unescaped
	is_present "$path" || return 0
	install_file "$path.before-berth" "$path"
	install_file "$path" "$work/absent"
}

# edit_table PATH applies the request's edits of fstab or crypttab. An edit names a line by its number when the facts were
# collected, and is applied to the lines with that text, in case the table has been changed while the services stopped.
edit_table() {
	local table final_byte=''
	resolve_path "$1" && table=$resolved
	if [ -e "$table" ]; then final_byte=$(tail -c 1 "$table") && set -- "$1" "$table"; else set -- "$1" /dev/null; fi
	table=$1 final_byte=$final_byte awk "$awk_library"'
		function print_line(text) { printf "%s%s", separator, text; separator = "\n"; is_present[text] = 1 }
		FILENAME == ARGV[1] { if (!($1 in filesystems) && $6 != "-" && $5 !~ /_member$|^crypto_|^swap$/) filesystems[$1] = $6 " " $5; next }
		FILENAME == ARGV[2] { snapshot[FNR] = $0; next }
		FILENAME == ARGV[3] {
			if ($1 != ENVIRON["table"]) next
			if ($2 == "append") appended[++append_count] = unescape_field($3)
			else if ($2 == "generate") {
				split(filesystems[$3], filesystem, " ")
				appended[++append_count] = "UUID=" filesystem[1] " " $4 " " filesystem[2] " " $5 " 0 0"
			}
			else if ($2 == "delete") is_deleted[snapshot[$3]] = 1
			else replacements[snapshot[$3]] = $2 == "disable" ? "#berth# " snapshot[$3] : unescape_field($4)
			next
		}
		{ is_unterminated = 0 }
		!($0 in is_deleted) { print_line($0 in replacements ? replacements[$0] : $0); is_unterminated = ENVIRON["final_byte"] != "" }
		END {
			for (i = 1; i <= append_count; i++) if (!(appended[i] in is_present)) { print_line(appended[i]); is_unterminated = 0 }
			if (!is_unterminated) printf "%s", separator
		}' "$work/stack" "$work/snapshot.${1##*/}" "$work/request.edit" "$2" >"$work/new-file" && echo >"$work/write-test" || fail_out_of_space
	install_file "$table" "$work/new-file"
}

# restore_files undoes the changes in the request's journal. If someone has changed a file since,
# their change stays: a table gets the inverse of berth's edit, and any other file is left as it is.
restore_files() {
	local path copy
	[ -e "$journal/paths" ] || return 0
	while IFS= read -r path; do
		replace_all "$path" / % && copy=$journal/$replaced
		if is_same_file "$path" "$copy.after"; then
			install_file "$path" "$copy.before"
		elif is_table "$path" && ! is_same_file "$path" "$copy.before"; then
			invert_edit "$copy" "$path" >"$work/new-file" && echo >"$work/write-test" || fail_out_of_space
			install_file "$path" "$work/new-file"
		fi
	done <"$journal/paths"
}

is_table() {
	[ -e "$1" ] || return 1
	resolve_path /etc/fstab && [ "$resolved" != "$1" ] || return 0
	resolve_path /etc/crypttab && [ "$resolved" = "$1" ]
}

# invert_edit COPY TABLE prints the table without the lines that berth added, and with those that it removed.
invert_edit() {
	local before="$1.before"
	[ -e "$before" ] || before=/dev/null
	awk 'FILENAME == ARGV[1] { was_present[$0] = 1; original[++line_count] = $0; next }
		FILENAME == ARGV[2] { was_written[$0] = 1; next }
		($0 in was_present) || !($0 in was_written) { print; is_present[$0] = 1 }
		END { for (i = 1; i <= line_count; i++) if (!(original[i] in was_written) && !(original[i] in is_present)) print original[i] }
	' "$before" "$1.after" "$2"
}

# revert_run undoes the changes of files that this run has made.
revert_run() {
	local path
	is_journal_open=
	while IFS= read -r path; do
		replace_all "$path" / %
		install_file "$path" "$work/$replaced.before"
	done <"$work/paths-changed"
}

# save_layout VOLUME LAYOUT keeps a released volume's configuration for a later attach to this server.
save_layout() {
	umask 077
	run_or_fail "create $state_directory/volumes" mkdir -p "$state_directory/volumes"
	umask 022
	replace_all "$1" / %
	printf '%s\n' "$2" >"$state_directory/volumes/$replaced" || fail failed "could not write to $state_directory"
}
