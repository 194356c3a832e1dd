# Finding the disks of the request, and the partitions and mapped devices on them.

# print_serials SYSFS_DIRECTORY reads the device itself, since a link in /dev/disk may be stale.
print_serials() {
	local file serial length
	for file in "$1/serial" "$1/device/serial"; do
		serial=
		[ ! -r "$file" ] || read -r serial <"$file"
		[ -z "$serial" ] || echo "$serial"
	done
	if [ -r "$1/device/vpd_pg80" ]; then
		tail -c +5 "$1/device/vpd_pg80" | tr -d '\0 '
		echo
	fi
	if [ -r "$1/device/vpd_pg83" ]; then
		length=$(od -An -j7 -N1 -tu1 "$1/device/vpd_pg83")
		dd if="$1/device/vpd_pg83" bs=1 skip=8 count=$((length)) | tr -d '\0 '
		echo
	fi
	# GCE's NVMe disks share one serial, and keep their names in vendor data.
	case $1 in */nvme*)
		[ ! -x /lib/udev/google_nvme_id ] || /lib/udev/google_nvme_id -d "/dev/${1##*/}" | sed -n 's/^ID_SERIAL_SHORT=//p'
		;;
	esac
} 2>/dev/null

# print_xen_name SYSFS_DIRECTORY prints "xen:" and the letters of the device name that the host gave a Xen disk.
# It uses the virtual device number (xen's docs/man/xen-vbd-interface), since some kernels shift the letters of their own names.
print_xen_name() {
	local node_name number index letters=''
	[ -r "$1/device/nodename" ] && read -r node_name <"$1/device/nodename" || return 0
	number=${node_name#device/vbd/}
	case $number in '' | *[!0-9]*) return 0 ;; esac
	if [ $((number >> 28)) -eq 1 ] && [ $((number & 255)) -eq 0 ]; then
		index=$((number >> 8 & 1048575))
	elif [ $((number & 15)) -eq 0 ] && { [ $((number >> 8)) -eq 202 ] || [ $((number >> 8)) -eq 8 ]; }; then
		index=$((number >> 4 & 15))
	else
		return 0
	fi
	while [ "$index" -ge 0 ]; do
		letters=$(echo abcdefghijklmnopqrstuvwxyz | cut -c $((index % 26 + 1)))$letters index=$((index / 26 - 1))
	done
	echo "xen:$letters"
}

# list_serials prints NAME SERIAL, with "-" for a disk that has none.
list_serials() {
	local directory
	for directory in /sys/block/*; do
		case ${directory##*/} in dm-* | md*) continue ;; esac
		[ -b "/dev/${directory##*/}" ] || continue
		echo "disk ${directory##*/} :"
		print_serials "$directory"
		print_xen_name "$directory"
	done | awk '
		function close_disk() { if (name != "" && !has_serial) print name, "-" }
		$1 == "disk" && $3 == ":" { close_disk(); name = $2; has_serial = 0; next }
		NF == 1 { print name, $1; if ($1 !~ /^xen:/) has_serial = 1 }
		END { close_disk() }'
}

# find_by_signature VOLUME searches only the disks with no serial. One with another serial is another volume, perhaps a copy.
find_by_signature() {
	local name serial uuid
	while read -r name serial; do
		[ "$serial" = - ] || continue
		print_stack "$1" "$name" disk | describe_devices | while read -r _ _ _ _ _ uuid _; do
			if has_line "$1 $uuid" "$work/request.signature"; then echo "$name" && break; fi
		done
	done <"$work/serials"
}

# locate_disks writes the file disks, and leaves in missing_volume a volume that it has not found.
locate_disks() {
	local serials names name serial
	list_serials >"$work/serials"
	: >"$work/disks"
	while read -r missing_volume serials; do
		names=
		while read -r name serial; do
			case " $serials " in *" $serial "*) [ "$serial" = - ] || [ "$names" = "$name" ] || names=${names:+$names }$name ;; esac
		done <"$work/serials"
		[ -n "$names" ] || names=$(find_by_signature "$missing_volume")
		case $names in
		'') return 1 ;;
		*[[:space:]]*) fail refused "volume $missing_volume could be any of the disks $names" ;;
		esac
		echo "$missing_volume $names" >>"$work/disks" || fail_out_of_space
	done <"$work/request.disk"
}

find_disks() {
	retry_within "$wait_timeout" locate_disks ||
		fail unfit "no disk in the guest has the serial number of volume $missing_volume"
	scan_stack
}

# get_device_kind NAME DEFAULT sets device_kind to disk, part, md, lvm, luks, or the name of a holder that berth cannot deactivate.
get_device_kind() {
	local dm_uuid=''
	device_kind=$2
	if [ -e "/sys/class/block/$1/partition" ]; then
		device_kind=part
	elif [ -e "/sys/class/block/$1/md" ]; then
		device_kind=md
	elif [ -e "/sys/class/block/$1/dm" ]; then
		read -r dm_uuid _ <"/sys/class/block/$1/dm/uuid"
		case $dm_uuid in
		LVM-*) device_kind=lvm ;;
		CRYPT-LUKS*) device_kind=luks ;;
		CRYPT-*) dm_uuid=${dm_uuid#CRYPT-} device_kind=device-mapper:CRYPT-${dm_uuid%%-*} ;;
		*) device_kind=device-mapper:${dm_uuid%%-*} ;;
		esac
	fi
}

# print_stack VOLUME NAME KIND prints the input of describe_devices for a device and for all devices on top of it.
print_stack() {
	local sysfs="/sys/class/block/$2" path="/dev/$2" number mapping upper
	read -r number <"$sysfs/dev" || return 0
	if [ -e "$sysfs/dm/name" ] && IFS= read -r mapping <"$sysfs/dm/name"; then
		escape_field "$mapping"
		path=/dev/mapper/$escaped
	fi
	get_device_kind "$2" "$3"
	printf '%s\n' "device $1 $2 $number $device_kind $path"
	# The blkid of busybox takes -p for a device that does not exist. Status 2 means that there is no signature.
	blkid -p "/dev/$2" || [ $? -eq 2 ] || echo ': TYPE="unreadable"'
	for upper in "$sysfs/$2"* "$sysfs"/holders/*; do
		[ ! -e "$upper/dev" ] || print_stack "$1" "${upper##*/}" "${upper##*/}"
	done
} 2>/dev/null

# describe_devices prints VOLUME NAME NUMBER KIND TYPE UUID PATH for each device.
describe_devices() {
	awk '
		function get_tag(name) {
			return match(tags, " " name "=\"[-_A-Za-z0-9]+\"") ? substr(tags, RSTART + length(name) + 3, RLENGTH - length(name) - 4) : "-"
		}
		function close_device() { if (head != "") print head, get_tag("TYPE"), get_tag("UUID"), path }
		$1 == "device" { close_device(); head = $2 " " $3 " " $4 " " $5; path = $6; tags = ""; next }
		{ tags = $0 }
		END { close_device() }'
}

scan_stack() {
	local volume name
	while read -r volume name; do
		print_stack "$volume" "$name" disk
	done <"$work/disks" | describe_devices >"$work/stack" || fail failed "could not read the disks"
}

# find_in_stack PATH sets stack_name if the path leads to one of the request's devices.
find_in_stack() {
	local expected number
	[ -b "$1" ] && expected=$(stat -L -c '%t:%T' -- "$1") || return 1
	expected=$((0x${expected%:*})):$((0x${expected#*:}))
	while read -r _ stack_name number _; do
		[ "$number" != "$expected" ] || return 0
	done <"$work/stack"
	return 1
}

# find_holder NAME sets holder to the first device on top of a device.
find_holder() {
	local path
	for path in "/sys/class/block/$1"/holders/*; do
		[ -e "$path" ] && holder=${path##*/}
		return
	done
}

settle_udev() { [ ! -e /run/udev/control ] || run_captured udevadm settle --timeout=10; }

# has_no_signature NAME succeeds only on positive proof that the disk has no partition and no signature.
has_no_signature() {
	local signatures
	set -- "$1" "/sys/class/block/$1/$1"*
	[ ! -e "$2" ] || return 1
	signatures=$(blkid -p "/dev/$1") || [ $? -eq 2 ] || return 1
	[ -z "$signatures" ] || return 1
	if has_program wipefs; then signatures=$(wipefs "/dev/$1") && [ -z "$signatures" ] || return 1; fi
} 2>/dev/null

# is_unwritten VOLUME NAME succeeds if the cloud has proved that the volume was never attached, or if its first and last MiB are zeros.
is_unwritten() {
	local sector_count offset
	local zeros_digest=30e14955ebf1352266dc2ff8067e68104607e750abb9d3b36582b8af909fcb58
	read -r sector_count <"/sys/class/block/$2/size" && [ "$sector_count" -ge 4096 ] || return 1
	# The blkid of busybox misses partition tables and many signatures, so without wipefs only zeros rule them out.
	if has_line "$1" "$work/request.never-attached" && has_program wipefs; then return 0; fi
	for offset in 0 $((sector_count - 2048)); do
		[ "$(dd if="/dev/$2" bs=512 skip="$offset" count=2048 | sha256sum)" = "$zeros_digest  -" ] || return 1
	done
} 2>/dev/null
