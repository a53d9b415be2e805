# Sourced with $root set. Builds the checkout, goes there, and gives the means to install what a suite needs.
. "$root/scripts/prepare.sh"
cd "$root"
micromamba=$(command -v micromamba || true)
PATH=${node%/*}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# The suites download packages, and need the caller's settings for that.
as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  else
    sudo --preserve-env=http_proxy,https_proxy,no_proxy,STOCKADE_DEBIAN_MIRROR,CI env PATH="$PATH" "$@"
  fi
}

# Usage: from_conda_forge PACKAGES DIRECTORY/bin/PROGRAM
from_conda_forge() {
  program=/var/cache/stockade-test/$2
  [ -x "$program" ] ||
    { [ -n "$micromamba" ] && as_root "$micromamba" create -q -y --always-copy -p "${program%/bin/*}" -c conda-forge $1 >&2; } ||
    fail "The tests need $1: install micromamba, or put it at $program."
}
