# Sourced with $root set. Finds Node, as $node, and brings node_modules and dist up to date.
. "$root/scripts/build-steps.sh"

# The build holds an addon that fits one Node only.
node_stamp=$(stat -Lc '%s %Y' "$node")

is_built() {
  is_bundled && read -r built_for <"$root/dist/.stamp" && [ "$built_for" = "$node_stamp" ] &&
    [ ! "$root/package-lock.json" -nt "$root/dist/.stamp" ]
}

# The tests load SQLite's addon from its package, and the program loads both from beside itself.
add_addons() {
  in_package=$(pwd -P)/node_modules/better-sqlite3/build/Release/better_sqlite3.node
  sqlite=$(scripts/sqlite-addon "$node") || exit 125
  [ "$sqlite" -ef "$in_package" ] || install -D "$sqlite" "$in_package" || exit 125
  arch=$(node -p process.arch)
  install "$in_package" "node_modules/@koromix/koffi-linux-$arch/linux_$arch/koffi.node" dist/ || exit 125
}

build() {
  cd "$root"
  [ -w . ] || fail "Stockade must be built first, and you cannot write to $root. Run it once as that directory's owner."
  # Several commands may be started at once on a new checkout.
  flock 9
  if is_built; then return; fi
  PATH=${node%/*}:$PATH
  bundle
  add_addons
  # This is no checkout, but what npm installs from git when it skips scripts.
  [ -d test ] || declare_types || exit 125
  echo "$node_stamp" >dist/.stamp
  # Under sudo, the checkout's owner would otherwise be left with files that they cannot replace.
  if [ "$(id -u)" = 0 ] && [ ! -O . ]; then chown -R --no-dereference --reference=. dist node_modules; fi
}

is_built || (build) 9<"$root" </dev/null >&2 || exit 125
