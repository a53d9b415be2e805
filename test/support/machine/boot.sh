#!/bin/sh
# Usage, as pid 1 of new cgroup, pid, mount, network, IPC and UTS namespaces: boot.sh COMMAND...
# Hides or locks what a container runtime would change of the host, then becomes the command.
set -eu
[ $$ = 1 ]

# Mounted again, each hierarchy has this machine's group as its top. With no securityfs in sight, nothing loads an
# AppArmor profile into the kernel.
hierarchies=$(awk '$2 ~ "^/sys/fs/cgroup" && $3 ~ /^cgroup/ { print $2, $3, $4 }' /proc/self/mounts)
umount --lazy /sys
mount -t sysfs -o ro sysfs /sys
if ! echo "$hierarchies" | grep -q '^/sys/fs/cgroup '; then mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup; fi
echo "$hierarchies" | while read -r path type options; do
  mkdir -p "$path"
  mount -t "$type" -o "$(echo "$options" | sed 's/,release_agent=[^,]*//')" "$type" "$path"
done
# Under v2, a group that hands controllers down may hold no process.
if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
  mkdir /sys/fs/cgroup/daemon
  echo 0 >/sys/fs/cgroup/daemon/cgroup.procs
fi

# These tunables belong to the whole host.
for name in vm kernel fs; do mount --bind -o ro "/proc/sys/$name" "/proc/sys/$name"; done

# A private /run also hides the sockets of any Docker and containerd that the host runs.
for path in /run /var/lib /var/log /opt; do
  if [ -d "$path" ]; then mount -t tmpfs -o mode=755 tmpfs "$path"; fi
done
for name in etc usr; do
  mkdir "/run/$name" "/run/$name-work"
  mount -t overlay -o "lowerdir=/$name,upperdir=/run/$name,workdir=/run/$name-work" overlay "/$name"
done

ip link set lo up
exec "$@"
