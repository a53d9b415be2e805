#!/bin/sh
# Usage, as root in a private mount namespace: install.sh
# Installs the distribution's Docker so that its services neither start now nor at the next boot.
set -eu
policy=/usr/sbin/policy-rc.d
refusal=$(mktemp -p /var/tmp)
placeholder=
trap 'umount -q "$policy" || true; rm -f "$refusal" $placeholder' EXIT
trap 'exit 130' INT TERM HUP
printf '#!/bin/sh\nexit 101\n' >"$refusal"
chmod 755 "$refusal"
# A mount needs a file to cover. Outside this namespace that file is not executable, and so is ignored.
if [ ! -e "$policy" ]; then
  placeholder=$policy
  touch "$policy"
fi
mount --bind "$refusal" "$policy"
if [ -d /etc/systemd/system ]; then mount -t tmpfs tmpfs /etc/systemd/system; fi

apt-get update -qq || true
# From Debian 13 on, the client is a package of its own.
client=$(apt-cache pkgnames docker-cli | grep -x docker-cli || true)
DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
  apt-get install -y -qq --no-install-recommends --no-upgrade --no-remove -o DPkg::Lock::Timeout=300 docker.io $client
