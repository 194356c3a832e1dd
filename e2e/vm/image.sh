#!/bin/sh
# Builds a Debian guest in the directory $1: root.img, vmlinuz and initrd.img. It needs root and debootstrap.
set -eu
out=$1
root=$out/root
rm -rf "$root"
mkdir -p "$root"

# debootstrap mounts /proc and /sys in its target.
unshare --mount --pid --fork debootstrap --variant=minbase \
	--include=linux-image-cloud-amd64,systemd-sysv,udev,dbus,openssh-server,lvm2,cryptsetup,mdadm,xfsprogs,fdisk,docker.io,busybox-static,iptables \
	bookworm "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}

cat >"$root/etc/systemd/network/lan.network" <<'END'
[Match]
Name=e*
[Network]
DHCP=ipv4
END
systemctl --root "$root" enable systemd-networkd
systemctl --root "$root" disable docker.service docker.socket containerd.service
systemctl --root "$root" mask systemd-networkd-wait-online apt-daily.timer apt-daily-upgrade.timer
printf '# The root disk.\nLABEL=root\t/\text4\tdefaults\t0 1\n' >"$root/etc/fstab"

ssh-keygen -q -t ed25519 -N '' -C '' -f "$root/key"
install -D -m 600 "$root/key.pub" "$root/root/.ssh/authorized_keys"
mv "$root/key" "$out/key"
cp "$root/etc/ssh/ssh_host_ed25519_key.pub" "$out/host_key.pub"
cp "$root/vmlinuz" "$root/initrd.img" "$out/"
rm -rf "$root/var/cache/apt" "$root/key.pub"
mkfs.ext4 -q -F -L root -d "$root" "$out/root.tmp" 3G
rm -rf "$root"
mv "$out/root.tmp" "$out/root.img"
