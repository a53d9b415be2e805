#!/bin/sh
# Usage, in a private mount namespace: enter.sh IMAGE DIR COMMAND...
# Mounts a throw-away view of the image at DIR/root, then becomes the command.
set -eu
image=$1 dir=$2
shift 2
mount -t tmpfs -o mode=755 tmpfs "$dir"
mkdir "$dir/upper" "$dir/work" "$dir/root"
mount -t overlay -o "lowerdir=$image,upperdir=$dir/upper,workdir=$dir/work" overlay "$dir/root"
mount -t proc proc "$dir/root/proc"
mount --rbind /dev "$dir/root/dev"
exec "$@"
