#!/bin/sh
# Usage: janitor.sh DIRECTORY [CGROUP...]
# Once stdin closes, as it does however its parent ends, this ends all in the groups, and removes them and the directory.
dir=$1
shift
cat >/dev/null
for _ in $(seq 600); do
  for group; do
    [ -d "$group" ] || continue
    find "$group" -name cgroup.procs -exec cat {} + | grep -vx 0 | xargs -r kill -KILL
    # Under v1 a frozen process cannot die.
    for state in $(find "$group" -name freezer.state); do echo THAWED >"$state"; done
    find "$group" -depth -type d -delete
  done 2>/dev/null
  left=$(for group; do [ ! -d "$group" ] || echo "$group"; done)
  [ -z "$left" ] && rm -rf --one-file-system "$dir" 2>/dev/null && exit
  sleep 0.1
done
echo "Could not remove $dir $left" >&2
exit 1
