# PID 1 of new mount and PID namespaces: sh enter-machine.sh SCRATCH USER STAGED_HOME HOST_PID_MAX
# Makes the host look like a machine that has never seen Stockade, says "ready", and lasts until stdin closes.
# All that is written goes to a disk that has no name, and so vanishes with the namespaces.
set -eu
scratch=$1 user=$2 staged=$3 pid_max=$4
exec 3>&1 >&2
umask 022

# From Linux 6.14 a new PID namespace has a maximum of its own, and a jailer sizes a host-wide limit by it.
[ "$(cat /proc/sys/kernel/pid_max)" = "$pid_max" ] || echo "$pid_max" >/proc/sys/kernel/pid_max

disk=$scratch/disk
mkdir "$disk"
truncate --size 12G "$disk.ext4"
mkfs.ext4 -q -O ^has_journal "$disk.ext4"
mount -o loop,nobarrier,noinit_itable "$disk.ext4" "$disk"
rm "$disk.ext4"
cd "$disk"
mkdir home lib root tmp
chmod 1777 tmp
cp -a "$staged" "home/$user"
# These may be mounts, or links into /run, which the mounts below would hide.
cp -L /etc/hosts /etc/resolv.conf .

# Paths are relative from here on, since the overlay on /var may hide the scratch directory.
mount -t tmpfs -o mode=755 tmpfs /run
for dir in etc usr var; do
  mkdir "$dir" "$dir.work"
  mount --no-canonicalize -t overlay -o "lowerdir=/$dir,upperdir=$dir,workdir=$dir.work" overlay "/$dir"
done
cp --remove-destination hosts resolv.conf /etc/
mkdir -p /var/lib/stockade
mount --no-canonicalize --bind lib /var/lib/stockade
mount --no-canonicalize --bind home /home
# The tests uninstall, which must find none of the host's servers here.
mount --no-canonicalize --bind root /root
mount --no-canonicalize --bind tmp /tmp
cd /

said=$(dpkg --purge --force-depends runc mmdebstrap libnftables1 2>&1) || { echo "$said" && exit 1; }
for dir in /usr/local/sbin /usr/local/bin /usr/sbin /usr/bin; do
  rm -f "$dir/node" "$dir/nodejs" "$dir/npm" "$dir/npx" "$dir/runc" "$dir/mmdebstrap"
done

useradd --no-create-home --no-log-init --shell /bin/bash "$user"
chown -R "$user:" "/home/$user"
chmod 0700 "/home/$user"
echo "$user ALL=(ALL:ALL) NOPASSWD: ALL" >/etc/sudoers.d/newcomer
# The host's own sandboxes take id ranges from the bottom, under a lock that cannot be seen from here.
echo "host:$((0x50000000)):$((0x10000000))" >>/etc/subuid

echo ready >&3
cat >/dev/null
