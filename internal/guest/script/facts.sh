# Collecting the facts that facts.go decodes, and verifying those that a program was planned on.

# read_mounts [MOUNTINFO] prints the mounts of the request's devices, oldest first: NAME TARGET ROOT FLAGS OPTIONS ID.
read_mounts() {
	awk '
		FILENAME == ARGV[1] { names[$3] = names["/dev/" $2] = names[$7] = $2; next }
		# btrfs reports an anonymous device number, so it is identified by its source.
		{ key = $3 ~ /^0:/ ? $(NF - 1) : $3 }
		key in names { print names[key], $5, $4, $6, $NF, $1 }
	' "$work/stack" "${1:-/proc/self/mountinfo}"
}

scan_mounts() { read_mounts >"$work/mounts" || fail failed "could not read the mounts"; }

# read_configuration prints the lines of the tables, and the files and links of the units that mount or swap.
# It writes the sources and targets that they name to the file references, and copies each table for edit_table.
read_configuration() {
	local file destination name
	set --
	for file in /etc/fstab /etc/crypttab; do
		[ ! -f "$file" ] || set -- "$@" "$file"
	done
	for name in '*.mount' '*.automount' '*.swap'; do
		# shellcheck disable=SC2231 # The name is a pattern.
		for file in /etc/systemd/system/$name /etc/systemd/system/$name.d/*.conf; do
			[ ! -f "$file" ] || set -- "$@" "$file"
		done
		# shellcheck disable=SC2231 # The same.
		for file in /etc/systemd/system/*.wants/$name /etc/systemd/system/*.requires/$name; do
			destination=$(test -L "$file" && readlink "$file") || continue
			[ -e "/etc/systemd/system/${file##*/}" ] || [ ! -f "$file" ] || set -- "$@" "$file"
			escape_field "$file" && file=$escaped && escape_field "$destination"
			printf '%s\n' "unit-link $file $escaped"
		done
	done
	: >"$work/references"
	: >"$work/snapshot.fstab"
	: >"$work/snapshot.crypttab"
	work=$work awk "$awk_library"'
		function add_reference(kind, value) { if (value != "") print kind, escape_field(value) >(ENVIRON["work"] "/references") }
		function redact_secrets(text, head) {
			while (match(tolower(text), /[ \t,=;?&"\047]([a-z0-9_]*((pass|secret|token)[a-z0-9_]*|key|pwd)=|pin-value=|user(name)?=[^ \t,%]*%)[^ \t,]*/)) {
				head = head substr(text, 1, RSTART) "BERTH-REDACTED"
				text = substr(text, RSTART + RLENGTH)
			}
			text = head text
			gsub(/:\/\/[^ \t\/@]*@/, "://BERTH-REDACTED@", text)
			return text
		}
		FILENAME !~ /^\/etc\/(fs|crypt)tab$/ {
			$0 = redact_secrets($0)
			print "unit-line", escape_field(FILENAME), ":" escape_field($0)
			if (match($0, /^[ \t]*(What|Where)[ \t]*=[ \t]*/)) {
				value = substr($0, RLENGTH + 1)
				sub(/[ \t\r]*$/, "", value)
				add_reference($0 ~ /^[ \t]*What/ ? "source" : "target", value)
			}
			next
		}
		{ print >(ENVIRON["work"] "/snapshot." substr(FILENAME, 6)) }
		/^[ \t\r]*(#|$)/ { next }
		{
			$0 = redact_secrets($0)
			print "line", FILENAME, FNR, escape_field($0)
			sub(/\r$/, "")
			add_reference("source", unescape_field(FILENAME == "/etc/fstab" ? $1 : $2))
			add_reference("target", unescape_field(FILENAME == "/etc/fstab" && $3 != "swap" ? $2 : $1))
		}' /dev/null "$@"
}

# resolve_references prints where the configured sources and targets lead.
resolve_references() {
	local kind field
	while read -r kind field; do
		unescape_field "$field"
		escaped=$field
		case $unescaped in /*)
			# A mount point is canonical already, and a lookup in an unreachable network filesystem would hang.
			case $mount_points in *"$newline$field$newline"*) ;; *) resolve_path "$unescaped" && escape_field "$resolved" ;; esac
			[ "$escaped" = "$field" ] || printf '%s\n' "canonical $field $escaped"
			;;
		esac
		if [ "$kind" = target ]; then printf '%s\n' "target $escaped"; else resolve_source "$field" "$unescaped"; fi
	done <"$work/references"
}

# list_tagged_devices TAG=VALUE prints every device that has the tag.
list_tagged_devices() {
	local tag="$1" sysfs
	blkid -c /dev/null -o device -t "$tag" | grep -v ': ' && return 0
	# The blkid of busybox cannot search, and shows no tag of a partition. Its findfs finds only one device.
	set -- /dev/null
	for sysfs in /sys/class/block/*; do
		[ ! -b "/dev/${sysfs##*/}" ] || set -- "$@" "/dev/${sysfs##*/}"
	done
	blkid -c /dev/null "$@" | grep -F " ${tag%%=*}=\"${tag#*=}\"" | cut -d: -f1 | grep . || findfs "$tag"
} 2>/dev/null

# list_label_conflicts prints the labels of carried lines that another device of this guest has.
list_label_conflicts() {
	local field device
	while read -r field; do
		unescape_field "$field"
		for device in $(list_tagged_devices "$unescaped"); do
			find_in_stack "$device" || printf '%s\n' "label-conflict $field"
		done
	done <"$work/request.label"
}

# resolve_source FIELD SOURCE writes a record to the file sources if the source can mean one of the request's devices.
resolve_source() {
	local source="$2" device name uuid match='' scope=unique
	case $source in
	/dev/disk/by-uuid/*) source=UUID=${source##*/} ;;
	ID=*) source=/dev/disk/by-id/${source#ID=} ;;
	*=\"*\" | *=\'*\') device=${source#*=?} source=${source%%=*}=${device%?} ;;
	esac
	case $source in
	UUID=*)
		while read -r _ name _ _ _ uuid _; do
			[ "UUID=$uuid" != "$source" ] || match=${match:-$name}
		done <"$work/stack"
		! has_line "duplicate ${source#UUID=}" "$work/duplicates" || scope=ambiguous
		;;
	LABEL=* | PARTUUID=* | PARTLABEL=*)
		for device in $(list_tagged_devices "$source"); do
			if find_in_stack "$device"; then match=$stack_name; else scope=ambiguous; fi
		done
		;;
	/dev/*) ! find_in_stack "$source" || match=$stack_name ;;
	esac
	[ -z "$match" ] || printf '%s\n' "source $1 $match $scope" >>"$work/sources"
}

# list_duplicates prints the UUIDs of the request's devices that another device has too.
list_duplicates() {
	local sysfs name device_names=' '
	while read -r _ name _; do device_names="$device_names$name "; done <"$work/stack"
	set --
	for sysfs in /sys/class/block/*; do
		name=${sysfs##*/}
		case $device_names in *" $name "*) ;; *) [ ! -b "/dev/$name" ] || set -- "$@" "/dev/$name" ;; esac
	done
	{ [ $# -eq 0 ] || blkid -c /dev/null "$@" 2>/dev/null; } | awk '
		FILENAME == ARGV[1] { if ($6 != "-" && $5 !~ /_member$/ && !is_seen[$2]++) counts[$6]++; next }
		{ for (uuid in counts) if (index($0, " UUID=\"" uuid "\"")) counts[uuid]++ }
		END { for (uuid in counts) if (counts[uuid] > 1) print "duplicate", uuid }' "$work/stack" -
}

has_files() {
	set -- "$1" "$1"/* "$1"/.[!.]* "$1"/..?*
	[ -e "$2" ] || [ -L "$2" ] || [ -e "$3" ] || [ -L "$3" ] || [ -e "$4" ] || return 1
	[ -n "$(find "$1" -xdev ! -type d 2>/dev/null | head -n 1)" ]
}

# describe_paths prints the canonical form and the status of each path that the request names.
describe_paths() {
	local field status
	while read -r field; do
		unescape_field "$field" && resolve_path "$unescaped" && escape_field "$resolved"
		status=empty
		case $mount_points in
		*"$newline$escaped$newline"*) status=mounted ;;
		*) if [ -e "$resolved" ] && [ ! -d "$resolved" ]; then status=nondirectory; elif has_files "$resolved"; then status=files; fi ;;
		esac
		printf '%s\n' "path $field $escaped $status"
		! has_records service || is_guarded "$escaped" || printf '%s\n' "unguarded $field"
	done <"$work/request.path"
}

# describe_storage prints the facts about the request's devices that last until someone changes the guest's storage.
describe_storage() {
	local volume name type uuid target root flags options is_read_only path priority
	while IFS= read -r options; do printf '%s\n' "device $options"; done <"$work/stack"
	while read -r volume name _ _ type uuid _; do
		if read -r is_read_only <"/sys/class/block/$name/ro" && [ "$is_read_only" = 1 ]; then echo "read-only $name"; fi
		if [ "$type" = zfs_member ] && ! opens_exclusively "$name"; then echo "pooled $name zfs"; fi
		set -- "/sys/fs/btrfs/$uuid"/devices/*
		if [ $# -gt 1 ] && [ -e "/sys/fs/btrfs/$uuid/devices/$name" ]; then echo "pooled $name btrfs"; fi
	done <"$work/stack"
	while read -r volume name; do
		has_line "$volume" "$work/request.format" && has_no_signature "$name" || continue
		if is_unwritten "$volume" "$name"; then printf '%s\n' "blank $volume"; else printf '%s\n' "nonzero $volume"; fi
	done <"$work/disks"
	while read -r name target root flags options _; do
		unescape_field "$target"
		if [ -d "$unescaped" ]; then type=directory; else type=nondirectory; fi
		printf '%s\n' "mount $name $target $root $flags $options $type"
	done <"$work/mounts"
	[ ! -r /proc/swaps ] || while read -r path type _ _ priority; do
		case $type in
		partition) if find_in_stack "$path"; then echo "swap $stack_name $priority"; fi ;;
		file) printf '%s\n' "swap-file $path $priority" ;;
		esac
	done </proc/swaps
}

# list_foreign_mounts prints the other filesystems that are mounted on the request's devices, or at or beneath its paths.
list_foreign_mounts() {
	awk "$awk_library"'
		FILENAME == ARGV[1] { is_ours[$6] = 1; next }
		FILENAME == ARGV[2] { if ($1 == "path") paths[$3] = 1; next }
		FILENAME == ARGV[3] { if ($1 == "target") is_configured[$2] = 1; next }
		$1 in is_ours || $(NF - 2) == "autofs" { next }
		$2 in is_ours { print "foreign", $5, "covering" }
		!($2 in is_ours) && is_beneath_any($5, paths) { print "foreign", $5, "requested" }
		$5 in is_configured { print "mounted", $5 }' "$work/mounts" "$work/paths" "$work/configuration" /proc/self/mountinfo
}

# list_loop_devices prints NAME BACKING_FILE DEVICE for each. DEVICE is the request's device that backs it, or "-".
list_loop_devices() {
	local file backing_file
	for file in /sys/block/*/loop/backing_file; do
		{ IFS= read -r backing_file <"$file"; } 2>/dev/null || continue
		case $backing_file in /dev/*) find_in_stack "$backing_file" || stack_name=- ;; *) stack_name=- ;; esac
		file=${file#/sys/block/}
		escape_field "$backing_file"
		printf '%s\n' "loop ${file%%/*} $escaped $stack_name"
	done
}

list_exports() { [ ! -s /var/lib/nfs/etab ] || awk '!is_seen[$1]++ { print "export", $1 }' /var/lib/nfs/etab; }

# list_saved_layouts prints what save_layout has stored for the volumes that the request mounts.
list_saved_layouts() {
	local volume layout
	while read -r volume; do
		replace_all "$volume" / %
		if { read -r layout <"$state_directory/volumes/$replaced"; } 2>/dev/null; then printf '%s\n' "saved-layout $volume $layout"; fi
	done <"$work/request.new-volume"
}

# summarize_facts prints records that let a program be planned before the disks are attached.
summarize_facts() {
	awk '$6 != "-" { print "uuid", $1, $6 }
		$6 != "-" && $5 !~ /_member$|^crypto_|^swap$/ && !is_seen[$1, $2]++ { counts[$1]++ }
		END { for (volume in counts) print "filesystem-count", volume, counts[volume] }' "$work/stack"
}

collect_facts() {
	local mount_points kind line
	mount_points=$newline$(cut -d' ' -f5 /proc/self/mountinfo)$newline
	scan_mounts
	list_duplicates >"$work/duplicates"
	describe_storage >"$work/storage" || fail_out_of_space
	: >"$work/sources"
	{ read_configuration && resolve_references; } >"$work/configuration" ||
		fail failed "could not read fstab, crypttab and the mount units"
	describe_paths >"$work/paths"
	cat "$work/duplicates" "$work/sources" >>"$work/storage" || fail_out_of_space
	sha256sum "$work/configuration" "$work/storage" >"$work/digests" || fail failed "could not compute the digests of the facts"
	{
		cat "$work/configuration" "$work/storage" "$work/paths" || fail_out_of_space
		while read -r line kind; do echo "digest ${kind##*/} $line"; done <"$work/digests"
		list_foreign_mounts
		list_loop_devices
		list_exports
		list_saved_layouts
		list_label_conflicts
		[ ! -s "$work/request.new-volume" ] && [ ! -s "$work/request.signature" ] || summarize_facts
		for kind in luks running stopped dependent; do
			while IFS= read -r line; do printf '%s\n' "$kind $line"; done <"$work/$kind"
		done
		[ ! -d "$journal" ] || echo journal
		# The files are incomplete if the filesystem has filled up meanwhile, and then this write fails too.
		echo complete
	} >"$work/facts" || fail_out_of_space
}

# report_facts ends the request. It compresses long facts, because SSM returns only 24,000 characters.
report_facts() {
	if has_program gzip && has_program base64 && [ "$(wc -c <"$work/facts")" -gt 4000 ]; then
		echo "compressed $(gzip <"$work/facts" | base64 | tr -d '\n')"
	else
		cat "$work/facts"
	fi >&3
	emit_record facts
	exit
}

# verify_facts continues only if a fact starts with each expected record, and none with a forbidden one.
verify_facts() {
	local verdict
	verdict=$(awk '
		FILENAME == ARGV[1] { is_missing[$0] = 1; next }
		FILENAME == ARGV[2] { is_forbidden[$0] = 1; next }
		{
			for (i = 1; i <= NF && i <= 4; i++) {
				prefix = i == 1 ? $1 : prefix " " $i
				if (prefix in is_missing) is_missing[prefix] = 0
				if (prefix in is_forbidden) mismatch_count++
			}
		}
		END {
			for (prefix in is_missing) mismatch_count += is_missing[prefix]
			if (!mismatch_count) print "verified"
		}' "$work/request.expect" "$work/request.forbid" "$work/facts")
	[ "$verdict" = verified ] || report_facts
}
