#!/bin/sh
# Usage, as pid 1 of new pid, mount, network, IPC and UTS namespaces: daemon.sh DIR DATA GROUP
# Runs a Docker daemon, with DIR/daemon.json, that writes only under DIR and DATA, and makes cgroups only under GROUP, which exists.
set -eu
dir=$1 data=$2
[ $$ = 1 ]

if [ $# = 3 ]; then
  awk '$2 ~ "^/sys/fs/cgroup" && $3 ~ /^cgroup/ { print $2, $3, $4 }' /proc/self/mounts >"$dir/hierarchies"
  while read -r path _; do echo 0 >"$path$3/cgroup.procs"; done <"$dir/hierarchies"
  exec unshare --cgroup "$0" "$dir" "$data"
fi

# Mounted again in the cgroup namespace, each hierarchy has GROUP as its top. With no securityfs in sight, Docker
# loads no AppArmor profile into the kernel.
umount --lazy /sys
mount -t sysfs -o ro sysfs /sys
if ! grep -q '^/sys/fs/cgroup ' "$dir/hierarchies"; then mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup; fi
while read -r path type options; do
  mkdir -p "$path"
  mount -t "$type" -o "$(echo "$options" | sed 's/,release_agent=[^,]*//')" "$type" "$path"
done <"$dir/hierarchies"
# Under v2, a group that hands controllers down may hold no process.
if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
  mkdir /sys/fs/cgroup/daemon
  echo 0 >/sys/fs/cgroup/daemon/cgroup.procs
fi

# These tunables belong to the whole host, and Docker would raise some.
for name in vm kernel fs; do mount --bind -o ro "/proc/sys/$name" "/proc/sys/$name"; done

# A private /run also hides the sockets of any Docker and containerd that the host runs.
for path in /run /var/lib /opt; do
  if [ -d "$path" ]; then mount -t tmpfs -o mode=755 tmpfs "$path"; fi
done
mkdir /run/etc /run/etc-work
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc

ip link set lo up
# The shell stays as pid 1, to reap the shims that containerd lets go of.
dockerd --config-file "$dir/daemon.json" --host "unix://$dir/docker.sock" --group root \
  --data-root "$data" --exec-root /run/docker --pidfile /run/docker.pid --storage-driver overlay2 \
  --exec-opt native.cgroupdriver=cgroupfs --default-ulimit nofile=4096:4096 \
  --bridge none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --log-level warn &
wait $!
