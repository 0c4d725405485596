#!/bin/sh
# The first process of a node, in the node's new namespaces. It mounts the file system, and then waits.
# Arguments: the node's name, its root folder, its programs, and NAME:OPTIONS for each cgroup hierarchy.
set -eu
hostname "$1"
root=$2 programs=$3
shift 3

mount --bind "$root" "$root"
cd "$root"
mkdir -p usr opt/node proc sys run dev tmp var/lib var/log .old
for folder in bin sbin lib lib64; do ln -sfn "usr/$folder" "$folder"; done
ln -sfn ../run var/run
mount --rbind /usr usr
mount --bind "$programs" opt/node
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t tmpfs tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom tty; do
  touch "dev/$device"
  mount --bind "/dev/$device" "dev/$device"
done
mount -t tmpfs tmpfs sys/fs/cgroup
for hierarchy; do
  mkdir "sys/fs/cgroup/${hierarchy%%:*}"
  mount -t cgroup -o "${hierarchy#*:}" cgroup "sys/fs/cgroup/${hierarchy%%:*}"
done
# The kubelet recognizes a reboot by this ID.
cat proc/sys/kernel/random/uuid > run/boot_id
mount --bind run/boot_id proc/sys/kernel/random/boot_id

pivot_root . .old
umount --lazy /.old
mount --make-rshared /
touch /run/booted
exec /opt/node/usr/bin/tini -- sleep infinity
